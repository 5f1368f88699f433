"""The terms that every layer shares: errors, classes, resizing, and the description of a stored model."""
