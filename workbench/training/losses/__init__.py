"""Losses, and which one suits a model."""
