"""Convolutions and their gradients, as products over windows."""
