"""Where NaN begins, how two models differ, and where the time goes."""
