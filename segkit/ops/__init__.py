"""Tensor functions. The fast paths live here, so that blocks and heads can read like their papers."""
