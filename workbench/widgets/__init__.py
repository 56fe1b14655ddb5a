"""Notebook views of models and sessions."""
