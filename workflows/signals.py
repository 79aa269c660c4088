"""Reads whatever was sent as a signal. Nothing here raises: failing the workflow task would wedge the run."""

from collections.abc import Sequence

from pydantic import ValidationError
from temporalio.common import RawValue

from loopplan import jsontext, limits
from loopplan.runs.messages import CALLBACK, DECIDE, CallbackSignal, DecideSignal, Signal
from loopplan.shapes import Model


class Arrival(Model):
    """A signal, numbered in the order of the history."""

    number: int
    signal: Signal | None = None
    problem: str | None = None


def read_signal(number: int, name: str, arguments: Sequence[RawValue]) -> Arrival:
    """The problem never quotes the signal, which may hold a token."""
    if name not in (DECIDE, CALLBACK):
        return Arrival(number=number, problem=f"the signal's name is neither {DECIDE} nor {CALLBACK}")
    if len(arguments) != 1:
        return Arrival(number=number, problem=f"{name} takes one JSON argument, and got {len(arguments)}")
    text = arguments[0].payload.data
    try:
        jsontext.parse(text, 2 * limits.NESTING)
        signal = (DecideSignal if name == DECIDE else CallbackSignal).model_validate_json(text)
    except ValidationError as error:
        problems = (
            "it has an unknown key"
            if e["type"] == "extra_forbidden"
            else ": ".join([*map(str, e["loc"][:1]), e["msg"]])
            for e in error.errors()[:5]
        )
        return Arrival(number=number, problem=f"{name} has the wrong shape: {'; '.join(problems)}")
    except ValueError as error:
        return Arrival(number=number, problem=f"the argument cannot be read as JSON: {error}")
    return Arrival(number=number, signal=signal)
