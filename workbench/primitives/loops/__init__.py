"""Loops that stay rolled."""
