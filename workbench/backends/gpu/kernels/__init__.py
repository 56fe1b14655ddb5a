"""The shaders of each family of primitives, beside their lowering rules."""
