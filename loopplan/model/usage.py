"""Model calls, what they add up to, and whether a budget allows another. Pure."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from loopplan.base.errors import ApiError
from loopplan.base.money import dollars
from loopplan.base.shapes import Model
from loopplan.language.document import PlanBudget

Dimension = Literal["agent", "plan", "model", "day"]


class Usage(Model):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost_usd: float | None = 0
    """Null if any of the calls went to a model whose price is unknown."""
    known_cost_usd: float = Field(default=0, exclude=True)
    """The cost of the calls that have a price."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class UsageRow(Usage):
    key: str | None
    """Null for the calls that had no agent, or no plan."""


class ModelCallRecord(Model):
    model: str
    """The operator's name for it."""
    agent: str | None = None
    run_id: str | None = None
    step_id: str | None = None
    started_at: datetime
    duration_ms: int | None = None
    outcome: str = "running"
    """Or `completed`, `truncated`, `cancelled`, `interrupted` if its process died, or an error's code."""
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    estimated: bool = False
    """The provider has not reported the tokens, so they are estimated from the text."""


@dataclass(frozen=True, slots=True)
class Spender:
    """Who model calls are made for. A dialogue or a wake has only a tenant and an agent."""

    tenant: str
    agent: str | None = None
    plan: str | None = None
    run_id: str | None = None
    step_id: str | None = None


class BudgetRefusal(ApiError):
    """A call that was never made, so it cost nothing."""


def check_budget(budget: PlanBudget, plan: str, used: Usage, unpriced_model: str | None) -> None:
    """Raises BudgetRefusal unless a run of the plan, having used so much, may make another call."""
    whose = f'the budget of the plan "{plan}"'
    if budget.max_tokens is not None and used.tokens >= budget.max_tokens:
        raise BudgetRefusal(409, "budget.exceeded", f"{whose} is used up: maxTokens is {budget.max_tokens}")
    if budget.max_cost_usd is None:
        return
    if used.known_cost_usd >= budget.max_cost_usd:
        raise BudgetRefusal(409, "budget.exceeded", f"{whose} is used up: maxCostUsd is {dollars(budget.max_cost_usd)}")
    if unpriced_model:
        problem = f'the price of the model "{unpriced_model}" is unknown; give the model a `price`, or use maxTokens'
        raise BudgetRefusal(409, "budget.price_unknown", f"{whose} has maxCostUsd, but {problem}")
    if used.cost_usd is None:
        problem = "the run has already made calls whose price was unknown; use maxTokens"
        raise BudgetRefusal(409, "budget.price_unknown", f"{whose} has maxCostUsd, but {problem}")
