"""Running a facade for a wake or for a step, with each model call made at most once."""
