"""Exact products and convolutions of bytes, on the kernels of the products."""
