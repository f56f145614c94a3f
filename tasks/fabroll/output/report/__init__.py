"""A run as one self-contained HTML page, for the change ticket."""

from fabroll.output.report.page import render_report

__all__ = ["render_report"]
