"""What the Temporal UI says of a run, in Markdown."""

import itertools
import json
import shlex

from loopplan.model.messages import CALLBACK, DECIDE
from workflows.kernel.kernel import Kernel
from workflows.kernel.state import Waiting
from workflows.steps.request_approval import ballot_of

_MOST_SHOWN = 20


def describe(run_id: str, namespace: str, kernel: Kernel) -> str:
    state, nodes = kernel.state, kernel.plan.nodes
    if state.ending:
        return f"The run has ended: {state.ending.status}."
    shown = itertools.islice(state.waiting.values(), _MOST_SHOWN)
    parts = [_describe(run_id, namespace, waiting, nodes[waiting.step.node].waits_for) for waiting in shown]
    if (more := len(state.waiting) - _MOST_SHOWN) > 0:
        parts.append(f"{more:,} more steps are waiting.")
    return "\n\n".join(parts)


def _describe(run_id: str, namespace: str, waiting: Waiting, waits_for: str) -> str:
    step, actor = _code(waiting.step.id), _code(waiting.actor.id if waiting.actor else "")
    if waiting.kind == "approval":
        holders = [_code(seat.holder) for seat in ballot_of(waiting).seats if seat.is_open]
        actor = " or ".join(holders[:_MOST_SHOWN]) + " or others" * (len(holders) > _MOST_SHOWN)
    if waiting.kind in ("call_plan", "undo_plan"):
        return f"Step {step} is waiting for the child run {actor}."
    if waiting.kind not in ("approval", "callback"):
        return f"Step {step} is waiting for {waits_for} {_code(waiting.label)}".rstrip() + "."
    answer: dict[str, object] = {"stepId": waiting.step.id, "token": "TOKEN"}
    if waiting.kind == "approval":
        wanted, name, answer = f"{actor} to approve or reject", DECIDE, answer | {"decision": "approved"}
    else:
        wanted, name, answer = f"the agent {actor} to call back", CALLBACK, answer | {"output": {}}
    argument = json.dumps(answer, separators=(",\n           ", ": "))
    lines = [
        f"temporal workflow signal --name {name}",
        f"--namespace {shlex.quote(namespace)}",
        f"-w {shlex.quote(run_id)}",
        f"--input {shlex.quote(argument)}",
    ]
    command = " \\\n  ".join(lines)
    return (
        f"**Step {step} is waiting for {wanted}:** {_code(waiting.label)}\n\n"
        f"`loopplan inbox` shows {actor} the TOKEN for this command:\n\n"
        f"```\n{command}\n```"
    )


def _code(text: str) -> str:
    """Users' text in a code span, where it cannot become a link or markup."""
    plain = " ".join(text.replace("`", "'").split())
    return f"`{plain}`" if plain else ""
