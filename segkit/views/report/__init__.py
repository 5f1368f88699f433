"""A run folder's files as one HTML page that works offline."""

from segkit.views.report.page import write_report

__all__ = ["write_report"]
