"""Runs a plan: its table of instructions, its memory and the threads."""
