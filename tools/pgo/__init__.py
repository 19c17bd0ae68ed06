"""The parts of `tools/pgo-loop`."""
