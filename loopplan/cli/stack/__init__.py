"""Temporal, MongoDB and the other programs that run on a developer's own machine."""
