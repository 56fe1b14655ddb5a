"""A trainer to and from files and buffers."""
