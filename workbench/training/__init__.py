"""Losses, optimizers, and the session that trains a model with them."""
