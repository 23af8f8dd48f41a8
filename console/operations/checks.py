"""Settings that stop the start."""
