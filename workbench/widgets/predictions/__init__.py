"""The Predictions panel."""
