"""The Controls panel."""
