"""Which tensors are weights, and what they are called."""
