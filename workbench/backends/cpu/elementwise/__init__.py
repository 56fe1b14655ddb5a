"""Generated loops over elements, and copies."""
