"""The state of a training run, and the files that hold it."""
