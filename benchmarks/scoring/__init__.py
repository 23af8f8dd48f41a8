"""The parts of `make score`."""
