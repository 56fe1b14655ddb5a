"""The Buffers panel."""
