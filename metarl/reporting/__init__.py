"""`metarl report`: one self-contained page that compares runs."""

from .page import report

__all__ = ["report"]
