"""Turns a forward model into training graphs, by differentiating it node by node."""
