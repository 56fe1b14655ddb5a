"""The Text panel."""
