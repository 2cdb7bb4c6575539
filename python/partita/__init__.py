"""Compiles plain NumPy functions into checked schedules for cores and clusters."""

from partita._native import __version__

__all__ = ["__version__"]
