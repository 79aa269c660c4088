"""What a model's calls cost."""

from typing import Any

from loopplan.agents.calls import Tokens
from loopplan.agents.settings import ModelEntry


class Prices:
    """The operator's price for one model, or else those in the table that is installed with LiteLLM."""

    def __init__(self, litellm: Any, entry: ModelEntry) -> None:
        self._litellm, self._entry = litellm, entry
        # LiteLLM answers 0 for some models that it does not know, and asks the provider about others.
        row = litellm.model_cost.get(entry.model) or litellm.model_cost.get(entry.model.partition("/")[2], {})
        is_listed = row.get("output_cost_per_token") or row.get("tiered_pricing")
        self.are_known = entry.price is not None or bool(is_listed and self._from_table(Tokens(1000, 1000)))

    def cost(self, tokens: Tokens) -> float | None:
        """In dollars."""
        if price := self._entry.price:
            cost: float | None = (tokens.prompt * price.input + tokens.completion * price.output) / 1_000_000
        else:
            cost = self._from_table(tokens) if self.are_known else None
        return cost and round(cost, 9)

    def _from_table(self, tokens: Tokens) -> float | None:
        read = min(tokens.cache_read, tokens.prompt)
        try:
            costs = self._litellm.cost_per_token(
                model=self._entry.model,
                prompt_tokens=tokens.prompt,
                completion_tokens=tokens.completion,
                cache_read_input_tokens=read,
                cache_creation_input_tokens=min(tokens.cache_written, tokens.prompt - read),
            )
        except Exception:  # It raises a bare Exception for a model that is not in its table.
            return None
        return float(sum(costs))
