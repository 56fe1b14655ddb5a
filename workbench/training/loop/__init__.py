"""Many steps: batches, epochs, `fit`, its callbacks and the runner."""
