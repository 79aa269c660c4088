"""Benchmarks. Each section is a module with `run(services, folder)`, and prints its own rows."""
