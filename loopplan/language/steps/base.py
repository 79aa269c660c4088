"""What every type of node declares about itself, so that no other code needs a list of the types."""

import builtins
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import ConfigDict
from pydantic import Field as Constraint

from loopplan.base.retries import DEFAULT_RETRY, RetryPolicy
from loopplan.base.shapes import JsonObject, Model, StrictModel
from loopplan.language.delays import Duration
from loopplan.language.fields import Fields, Id
from loopplan.language.times import LONGEST, parse_duration
from loopplan.language.typing_rules import STRING, record
from loopplan.language.values import Value

if TYPE_CHECKING:
    from loopplan.language.configs import ConfigCheck
    from loopplan.language.signatures import Signatures

Ports = dict[str, Fields | None]
"""Each port's output. None is for what cannot be known: a broken declaration, or a plan that is not at hand."""

FAILURE: Fields = {"error": record({"code": STRING, "message": STRING})}


Values = Annotated[list[Value], Constraint(max_length=100)]


class LazyModel(StrictModel):
    """A plan uses few of these models, and building them all is much of what `loopplan validate` would take."""

    model_config = ConfigDict(defer_build=True)


class Retry(LazyModel):
    max_attempts: Annotated[int, Constraint(ge=1, le=100)]
    backoff: Duration
    factor: Annotated[float, Constraint(ge=1, le=10)] | None = None
    max_backoff: Duration | None = None

    def policy(self) -> RetryPolicy:
        longest = parse_duration(self.max_backoff) if self.max_backoff else LONGEST
        first = parse_duration(self.backoff).total_seconds()
        return RetryPolicy(self.max_attempts, first, self.factor or 1, longest.total_seconds())


def policy_or_default(retry: Retry | None) -> RetryPolicy:
    return retry.policy() if retry else DEFAULT_RETRY


class Node(LazyModel):
    label: ClassVar[str]
    """What the console calls this type."""
    icon: ClassVar[str]
    """The id of a symbol in the console's `icons.svg`."""
    waits_for: ClassVar[str] = "its result"
    """Completes the sentence "Step … is waiting for" in the Temporal UI."""
    entrances: ClassVar[tuple[str, ...]] = ("in",)
    syntaxes: ClassVar[tuple[str, ...]] = ("graph", "steps")
    """Those in which an author writes this type by its own name."""
    success_port: ClassVar[str] = "completed"
    """In a list of steps, the port that leads to the next step."""
    takes_with: ClassVar[bool] = False
    """Whether the node's input reaches anyone, so that a step of this type can have `with`."""
    is_call: ClassVar[bool] = False
    """Whether an open step of this type counts against the `maxConcurrency` of a `forEach`."""

    id: Id
    description: str | None = None
    input: Fields = {}
    type: str

    def takes(self, signatures: "Signatures") -> Fields | None:
        """The fields that an edge to this node must bind."""
        return self.input

    def ports(self, signatures: "Signatures") -> Ports:
        raise NotImplementedError

    def check(self, config: "ConfigCheck") -> None:
        """Report what is wrong with the node's values and texts, and with keys that depend on each other."""
        raise NotImplementedError

    def cannot_fire(self, port: str) -> bool:
        """Whether the node's config rules this port out, so that it needs no edge."""
        return False

    def names_inside(self, signatures: "Signatures") -> Fields:
        """What the steps in its body can read, such as `item`, if it is a loop in a list of steps."""
        return {}

    def closing_join(self) -> str | None:
        """The join at which this node's branches end, if it has branches."""
        return None

    def declared_retry(self) -> Retry | None:
        """The `retry` in the node's config, if it has one."""
        return getattr(getattr(self, self.type), "retry", None)


class EffectRequest(Model):
    """What a step hands to its activity, with all values filled in. It is stored in the step's record."""

    model_config = ConfigDict(defer_build=True)

    kind: str
    """The type of the node, which is also the kind of its job."""

    def keys_not_sent(self) -> set[str]:
        """Its keys that the other side never sees. A resume counts the step as unchanged if only these differ."""
        return {"retry"}


class EffectNode(Node):
    """A node whose work is one effect: the function `perform` in `activities/steps/TYPE.py`."""

    is_call = True
    request: ClassVar[builtins.type[EffectRequest]]
    is_irreversible: ClassVar[bool] = True
    """Whether a step of this type changes something outside its run, so that its request can no longer be amended."""
    may_start_early: ClassVar[bool] = False
    """Whether `perform` may be called just before its step is stored, because it does nothing before `begin`."""
    offline_output: ClassVar[JsonObject] = {}
    """The part of the output that an offline test may leave out."""


def completed_or_failed(output: Fields | None) -> Ports:
    return {"completed": output, "failed": FAILURE}
