"""A compiled plan, ready to run."""

from loopplan.base import limits
from loopplan.base.lru_cache import LruCache
from loopplan.language.plan import Plan
from loopplan.language.signatures import Signatures


class Program:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.signatures = Signatures(plan.input, plan.output, plan.state, plan.nodes, plan.callees)


_programs = LruCache[str, Program](limits.CACHED_PLAN_BYTES)


def load_program(text: str) -> Program:
    """Runs of one plan share it, so each expression is compiled once a worker."""
    return _programs.keep(text, _programs.get(text) or Program(Plan.load(text)), len(text))
