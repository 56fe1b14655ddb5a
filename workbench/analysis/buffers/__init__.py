"""Named sets of parameters, and the loss between and around them."""
