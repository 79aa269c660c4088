"""Resuming, migrating and undoing runs. All three replay a run's records through the kernel, outside any workflow."""
