"""Snapshots of a run, its branches, and the ways back."""
