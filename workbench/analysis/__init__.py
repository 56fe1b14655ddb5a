"""Summaries, profiles and statistics, as plain data."""

__all__: list[str] = []
