"""Suggested masks that learn from each stroke. Start reading at `suggester.py`."""

from intarsia.labelling.suggesting.suggester import Status, Suggester

__all__ = ["Status", "Suggester"]
