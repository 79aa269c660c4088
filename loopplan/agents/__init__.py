"""Facade agents: profiles, the runtime and dialogue."""
