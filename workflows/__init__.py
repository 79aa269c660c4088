"""Deterministic code: the workflows, the kernel and the node types."""
