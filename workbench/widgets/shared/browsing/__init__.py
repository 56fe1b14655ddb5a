"""Choosing files, and sending them to and from the browser."""
