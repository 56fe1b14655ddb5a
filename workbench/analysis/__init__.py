"""Measurements of models and sessions, as plain data."""
