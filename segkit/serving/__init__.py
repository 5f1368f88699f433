"""A model behind a local page and an HTTP endpoint."""

from segkit.serving.server import serve

__all__ = ["serve"]
