"""One training step: its state, its programs and the trainer that runs them."""
