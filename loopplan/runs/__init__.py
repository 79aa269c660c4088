"""Runs: their messages, the verdict on answers, and the operations on them."""
