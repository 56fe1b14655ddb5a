"""Small number types: rounding to them, weights that stay in them, and products of integers."""
