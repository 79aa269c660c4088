"""`repeat` in a list of steps: runs its body, and then again until a test holds."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports, completed_or_failed
from loopplan.language.typing_rules import INTEGER


class Repeat(LazyModel):
    until: str
    max: int


class RepeatNode(Node):
    label = "Repeat"
    icon = "loop"
    syntaxes = ()

    type: Literal["repeat"]
    repeat: Repeat

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({"passes": INTEGER}) | {"rejected": FAILURE}

    def names_inside(self, signatures: Signatures) -> Fields:
        return {"index": INTEGER}

    def check(self, config: ConfigCheck) -> None:
        """`until` reads the steps of the body, so it is checked after them."""


NODE = RepeatNode
