"""The row of tabs."""
