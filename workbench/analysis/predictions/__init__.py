"""What a model says about samples, and why."""
