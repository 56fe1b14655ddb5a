"""Softmax and the losses on it."""
