"""Small utilities that know nothing of plans, runs or agents."""
