"""Other tools' interfaces, as thin adapters."""
