"""Plots, bars and pictures of tensors."""
