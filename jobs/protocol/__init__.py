"""What agents call. Agents in the field depend on version 1: add to it, and never change it."""
