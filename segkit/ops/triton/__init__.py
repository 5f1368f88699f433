"""Triton twins of functions in `ops`. Nothing imports them until `dispatch.uses_triton` says so."""
