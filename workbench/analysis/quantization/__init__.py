"""What each way of quantising a model saves and costs."""
