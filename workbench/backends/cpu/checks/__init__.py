"""Checks of indices, labels and losses."""
