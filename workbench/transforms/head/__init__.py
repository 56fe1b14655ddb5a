"""Gives a model a head for other classes."""
