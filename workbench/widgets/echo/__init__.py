"""The "In Python" line."""
