"""What runs a program. Each folder is one back end, behind `interface`."""
