"""Plain NumPy, one primitive at a time: slow, and the second opinion on every other back end."""
