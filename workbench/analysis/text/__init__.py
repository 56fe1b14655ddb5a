"""What a model does with the tokens of a text."""
