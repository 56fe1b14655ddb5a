"""What Loop and Scan share: the ways to run their rounds."""
