"""A run's record as curves of a bounded size."""
