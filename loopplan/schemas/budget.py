"""The limit on the work of one check. Work is counted and not timed, so every process gives the same verdict."""

STEPS = 300_000
"""A step is about a microsecond's work, such as applying one keyword to one value."""


class Unusable(ValueError):
    """The schema is malformed, or cannot be checked within the limits."""


class OverBudget(Exception):
    pass


class StepBudget:
    def __init__(self, steps: float = STEPS) -> None:
        self.left = steps

    def spend(self, steps: float) -> None:
        self.left -= steps
        if self.left < 0:
            raise OverBudget
