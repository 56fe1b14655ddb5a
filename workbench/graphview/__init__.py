"""Folds a graph, lays it out and draws it."""
