"""Walks a graph, traces it, and caches what a back end compiled."""
