"""Turns a traced program into a plan of steps, by passes that know no device."""
