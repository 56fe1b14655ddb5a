"""Texts, and how they become the feeds of a model that takes tokens."""
