"""What each node holds, computes and costs."""
