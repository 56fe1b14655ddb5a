"""The Open form."""
