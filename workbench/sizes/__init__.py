"""Sizes that are known only when a call comes, so that one executable serves many shapes."""
