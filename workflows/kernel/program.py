"""A compiled plan, ready to run."""

from functools import lru_cache

from loopplan.language.plan import Plan
from loopplan.language.signatures import Signatures


class Program:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.signatures = Signatures(plan.input, plan.output, plan.state, plan.nodes, plan.callees)


@lru_cache(maxsize=128)
def load_program(text: str) -> Program:
    """Runs of one plan share it, so each expression is compiled once a worker."""
    return Program(Plan.model_validate_json(text))
