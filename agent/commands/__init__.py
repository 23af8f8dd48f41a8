"""Runs the console's batch jobs on this node, each at most once."""
