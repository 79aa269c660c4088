"""What model calls use and cost: recording it, holding runs to their budgets, and reporting it."""
