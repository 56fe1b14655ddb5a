"""A regular package, or else the `tests` that IPython 7 puts on the path would hide it."""
