"""A matplotlib figure for each of the dashboard's pictures."""

__all__: list[str] = []
