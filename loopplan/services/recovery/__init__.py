"""What people do about work that has gone wrong: cancel, rerun, redrive and dismiss."""
