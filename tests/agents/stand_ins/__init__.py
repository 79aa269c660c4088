"""Loopback servers that speak the wire formats of providers, and enforce the rules that they document."""
