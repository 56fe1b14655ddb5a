"""Several runs side by side: the branches of a timeline, or a sweep."""
