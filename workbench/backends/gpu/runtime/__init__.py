"""The device, its memory, and the running of a plan."""
