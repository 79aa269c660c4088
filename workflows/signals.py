"""Reads whatever was sent as a signal. Nothing here raises: failing the workflow task would wedge the run."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError
from pydantic.config import ExtraValues
from temporalio.common import RawValue

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Model
from loopplan.model.messages import (
    CALLBACK,
    DECIDE,
    MIGRATE,
    REASSIGN,
    CallbackSignal,
    DecideSignal,
    MigrateSignal,
    ReassignSignal,
    Signal,
)
from workflows.kernel.engines import Engine

_SHAPES: dict[str, type[Signal]] = {DECIDE: DecideSignal, CALLBACK: CallbackSignal, REASSIGN: ReassignSignal}


class ReceivedSignal(Model):
    """A signal, numbered in the order of the history."""

    number: int
    signal: Signal | None = None
    migration: MigrateSignal | None = None
    problem: str | None = None
    received_at: datetime | None = None
    """When Temporal stored it. This is looked up only when a deadline has passed as well."""


def read_signal(number: int, name: str, arguments: Sequence[RawValue], engine: Engine) -> ReceivedSignal:
    """The problem never quotes the signal, which may hold a token."""
    if name == MIGRATE and engine.keeps_records and len(arguments) == 1:
        with suppress(ValueError):
            return ReceivedSignal(number=number, migration=MigrateSignal.model_validate_json(arguments[0].payload.data))
    if name not in _SHAPES:
        return ReceivedSignal(number=number, problem=f"the signal's name is neither {DECIDE} nor {CALLBACK}")
    if len(arguments) != 1:
        return ReceivedSignal(number=number, problem=f"{name} takes one JSON argument, and got {len(arguments)}")
    text = arguments[0].payload.data
    extra: ExtraValues = "ignore" if engine.ignores_unknown_signal_keys else "forbid"
    try:
        jsontext.parse(text, 2 * limits.NESTING)
        signal = _SHAPES[name].model_validate_json(text, extra=extra)
    except ValidationError as error:
        problems = (
            "it has an unknown key"
            if e["type"] == "extra_forbidden"
            else ": ".join([*map(str, e["loc"][:1]), e["msg"]])
            for e in error.errors()[:5]
        )
        return ReceivedSignal(number=number, problem=f"{name} has the wrong shape: {'; '.join(problems)}")
    except ValueError as error:
        return ReceivedSignal(number=number, problem=f"the argument cannot be read as JSON: {error}")
    if extra == "forbid" and isinstance(signal, DecideSignal) and "form" in signal.model_fields_set:
        return ReceivedSignal(number=number, problem=f"{name} has the wrong shape: it has an unknown key")
    return ReceivedSignal(number=number, signal=signal)
