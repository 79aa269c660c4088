"""Delivering a step's message to a channel or to an agent's gateway."""
