"""Which masks are probably wrong, which images are worth labelling next, and drafts for correcting both."""

from segkit.review.command import review

__all__ = ["review"]
