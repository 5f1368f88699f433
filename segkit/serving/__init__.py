"""A model behind a local page and an HTTP endpoint."""
