"""Attention in one pass, forward and backward."""
