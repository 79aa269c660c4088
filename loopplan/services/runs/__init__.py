"""Publishing plans, and starting, answering and reading their runs."""
