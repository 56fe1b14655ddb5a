"""Makes a model small, and lets a quantised one train."""
