"""Attention as one primitive, and how it is found where a file spells it out."""
