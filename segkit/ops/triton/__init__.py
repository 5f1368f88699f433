"""Triton twins of functions in `ops`. Nothing imports them until `hardware.uses_triton` says so."""
