"""What a trace proves about its results, without running it."""
