"""The client for outside agents that speak A2A."""
