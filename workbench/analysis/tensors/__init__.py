"""A tensor of any size, as statistics and pictures of a bounded size."""
