"""Compiles a list of steps to the same nodes and routes as a graph, one node for each step.

One walk, in the order in which the steps are written, does everything. It carries three things from step to step: the
ports that lead to whatever comes next, the outputs that can be read there, and the optional values that tests have
shown to be there. A port that has no handler gets no route, and the kernel then fails what is around it.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from loopplan.base import limits
from loopplan.base.shapes import JsonObject
from loopplan.language.cel.checker import Known
from loopplan.language.configs import ConfigCheck, PlanChecks, UsedName
from loopplan.language.diagnostics import CompileError, Path, has_errors, suggest
from loopplan.language.draft import Draft
from loopplan.language.fields import Fields
from loopplan.language.plan import FORMAT, UNDO, Callee, Route
from loopplan.language.shape import parse
from loopplan.language.signatures import Signatures, StepInfo
from loopplan.language.step_hints import reword
from loopplan.language.step_joins import check_joins
from loopplan.language.step_nodes import action_of, build_node
from loopplan.language.step_slips import check_action, check_literals, report_empty_keys
from loopplan.language.step_syntax import UNDO_ACTIONS, StepKeys, WrittenStep
from loopplan.language.steps.base import Node
from loopplan.language.steps.branches import BranchesNode
from loopplan.language.steps.call_plan import CallPlan, CallPlanNode
from loopplan.language.steps.end import End, EndNode
from loopplan.language.steps.for_each import ForEachNode
from loopplan.language.steps.repeat import RepeatNode
from loopplan.language.steps.request_approval import ApprovalNode
from loopplan.language.typing_rules import ANY, common_fields, optional, record
from loopplan.language.values import Environment, StepsRead, Value, shown_by, together

_Exit = tuple[str, str]
"""A node and one of its ports. The plan's entry has an empty node."""


@dataclass(frozen=True)
class _Context:
    """What encloses a list of steps."""

    names: Fields = field(default_factory=dict)
    loop: str | None = None
    is_concurrent: bool = False
    continued: list[_Exit] | None = None
    """In a handler: where `continue` collects the ports that go on to the next step."""


class StepListCompiler:
    def __init__(self, draft: Draft, find_callee: Callable[[CallPlan, Path], Callee | None]) -> None:
        self._draft, self._find_callee = draft, find_callee
        self._declares_output = "output" in draft.source.value
        self._nodes: dict[str, Node] = {}
        self._infos: dict[str, StepInfo] = {}
        self._callees: dict[str, Callee] = {}
        self._routes: dict[str, dict[str, Route]] = {"": {}}
        output = draft.output if self._declares_output else None
        self._signatures = Signatures(draft.input, output, draft.state, self._nodes, self._callees, self._infos)
        self._checks = PlanChecks(draft.source, self._signatures)
        self._written_ids = set(_ids_in(draft.steps))
        self._unnamed: Counter[str] = Counter()
        self._returns: list[Fields] = []
        self._timed: set[str] = set()

        self._exits: list[_Exit] = [("", "")]
        self._outputs: Fields = {}
        """The steps that can be read here, in their order. One that may not have completed is optional."""
        self._handled: dict[str, str] = {}
        """The steps whose handlers enclose this place, with their ports."""
        self._known: Known = frozenset()
        self._steps_field = record(self._outputs)

    def compile(self) -> tuple[JsonObject, list[UsedName]]:
        """The parts of the plan that do not come from its header, and the names that it uses."""
        source = self._draft.source
        source.reword = partial(reword, source.value, self._written_ids)
        self._list(self._draft.steps or [], ("steps",), _Context())
        if self._exits:
            self._end_of_the_list()
        if not has_errors(self._draft.source.diagnostics):
            check_joins(self._draft, self._nodes, self._routes)
        for name in self._timed & self._infos.keys():
            if self._nodes[name].type == "request_approval":
                self._infos[name] = self._infos[name].model_copy(update={"needs_time": True})
        parts: JsonObject = {
            "format": FORMAT,
            "entry": self._routes.pop("").get(""),
            "nodes": self._nodes,
            "routes": self._routes,
        }
        parts |= {"callees": self._callees, "steps": self._infos}
        return parts | ({} if self._declares_output else {"output": common_fields(self._returns)}), self._checks.names

    def _list(self, steps: list[Any], at: Path, context: _Context) -> None:
        for index, written in enumerate(steps):
            if len(self._nodes) >= limits.NODES:
                if not self._draft.nodes_lost:
                    self._draft.report(
                        at, "yaml.invalid", f"the plan has more than the limit of {limits.NODES:,} steps"
                    )
                self._draft.nodes_lost = True
                return
            if not self._exits:
                hint = "every way through the step before it ends in `return`, `fail` or `continue`"
                self._draft.report((*at, index), "graph.unreachable", "this step can never run", hint)
                self._exits = [("", "unreachable")]
            self._step(written, (*at, index), context)

    def _step(self, written: Any, at: Path, context: _Context) -> None:
        keys, action, found = None, None, self._draft.source.diagnostics
        found_before = len(found)
        if not report_empty_keys(written, self._draft, at):
            keys, action = parse(WrittenStep, written, self._draft.source, at), action_of(written, self._draft, at)
        if keys and action == "continue" and keys.if_ is None:
            return self._continue(at, context)
        name = self._name(written, action or "step", at)
        if not (keys and action and (node := build_node(name, action, keys, written, self._draft, at))):
            # What is broken has been reported. It is taken to give anything, so that nothing else is blamed for it.
            self._outputs |= dict.fromkeys(
                [name, *_ids_in(list(written.values()) if isinstance(written, dict) else [])], ANY
            )
            self._draft.edges_lost = True
            return None
        self._add(node)
        self._draft.places[name] = at
        before, visible = self._known, len(self._outputs)
        self._check(node, keys, action, at, context)
        if len(found) == found_before:
            check_literals(written, self._written_ids, self._draft, at)
        if action in ("then", "continue"):
            return self._choose(node, keys, at, context, before)
        self._known = self._lasting(before, keys.if_, True)
        if keys.undo is not None:
            self._undo(node, keys.undo, (*at, "undo"), context)
        self._exits = [] if isinstance(node, EndNode) else self._body(node, keys, at, context)
        is_sure = not self._handlers(node, keys, at, context, visible) and keys.if_ is None
        if not isinstance(node, EndNode):
            self._outputs[name] = self._signatures.output_of(node)
        if not is_sure:
            self._make_optional(visible)
        if keys.if_ is not None:
            self._known = before if self._exits else self._lasting(before, keys.if_, False)
            self._exits.append((name, "skipped"))
        else:
            self._known = before
        self._infos[name] = self._infos.pop(name)
        return None

    def _undo(self, node: Node, written: dict[str, Any], at: Path, context: _Context) -> None:
        """It is a node that the port UNDO leads to. It can read its step's output, and nothing can read its own."""
        if not written.keys() & UNDO_ACTIONS or written.keys() & {"on", "undo"}:
            hint = f"write one of {', '.join(UNDO_ACTIONS)}"
            return self._draft.report(
                at, "field.invalid", "`undo` is one action, with no `on` or `undo` of its own", hint
            )
        name, visible, known = f"undo_{node.id}", len(self._outputs), self._known
        is_free = len(name) <= 64 and name not in self._written_ids
        self._outputs[node.id], self._exits = self._signatures.output_of(node), [(node.id, UNDO)]
        self._step(({"id": name} if is_free else {}) | written, at, context)
        self._take_outputs(visible)
        self._known = known
        return None

    def _name(self, written: Any, action: str, at: Path) -> str:
        if isinstance(written, dict) and isinstance(name := written.get("id"), str):
            if name not in self._nodes:
                return name
            self._draft.report(
                (*at, "id"), "graph.duplicate_id", f'there is already a step "{name}"', "rename one of the two"
            )
        word = "if" if action in ("then", "continue") else action
        while True:
            self._unnamed[word] += 1
            if (name := f"{word}_{self._unnamed[word]}") not in self._written_ids:
                if at:
                    self._draft.unnamed[name] = word, self._draft.source.position(at)[0]
                return name

    def _add(self, node: Node) -> None:
        self._nodes[node.id], self._routes[node.id] = node, {}
        self._lead_to(Route(node=node.id))

    def _lead_to(self, route: Route) -> None:
        for source, port in self._exits:
            self._routes[source][port] = route
        self._exits = []

    @contextmanager
    def _reading(self, names: Fields) -> Iterator[tuple[Environment, list[str]]]:
        """What can be read here, and a list that is afterwards filled with the outputs that were."""
        read: StepsRead = set()
        keys: list[str] = []
        yield Environment(self._signatures.everywhere | names | {"steps": self._steps_field}, self._known, read), keys
        known = sorted({name for name, _ in read if name in self._outputs and name in self._nodes})
        keys += (f"{name}.{self._handled[name]}" if name in self._handled else name for name in known)
        self._timed.update(name for name, part in read if part in (None, "decidedAt"))

    def _check(self, node: Node, keys: StepKeys, action: str, at: Path, context: _Context) -> None:
        """Check all that is worked out when the step begins."""
        if isinstance(node, CallPlanNode) and (callee := self._find_callee(node.call_plan, at)):
            self._callees[node.id] = callee
        key = "return" if action == "return" else "with"
        given = {name: Value.from_yaml(value) for name, value in (keys.return_ or keys.with_ or {}).items()}
        with self._reading(context.names) as (environment, reads):
            if keys.if_ is not None:
                with ConfigCheck(self._checks, node, at, environment).checking("if"):
                    environment.check_test(keys.if_)
                environment = environment.assuming(keys.if_, True)
            if action not in ("then", "continue"):
                own = at if isinstance(node, EndNode) else (*at, action)
                node.check(ConfigCheck(self._checks, node, own, environment))
                check_action(node, environment, self._draft, at)
            beside = ConfigCheck(self._checks, node, at, environment)
            beside.delay(keys.timeout, "timeout")
            if isinstance(node, ApprovalNode):
                node.check_modifiers(beside, keys.remind, keys.escalate)
            target = "the plan's `output`" if action == "return" else f'"{node.id}"'
            self._checks.bindings(target, self._signatures.takes(node), given, (*at, key), environment)
            if action == "return":
                self._note_return(given, environment, at, context)
        guard = None if action in ("then", "continue") else keys.if_
        modifiers: JsonObject = {"when": guard, "timeout": keys.timeout, "given": given or None}
        modifiers |= {"remind": keys.remind, "escalate": keys.escalate}
        self._infos[node.id] = StepInfo.model_construct(
            **modifiers,
            inside=context.loop,
            in_handler=(node.type == "end" and bool(self._handled)) or None,
            reads=reads or None,
        )

    def _note_return(self, given: dict[str, Value], environment: Environment, at: Path, context: _Context) -> None:
        if context.is_concurrent:
            hint = "give an item's value as the `result` of its `forEach`, and return after that step"
            self._draft.report(
                (*at, "return"), "step.misplaced", "`return` cannot be inside `forEach` or `parallel`", hint
            )
        with suppress(CompileError):
            self._returns.append({name: environment.type_of(value) for name, value in given.items()})

    def _choose(self, node: Node, keys: StepKeys, at: Path, context: _Context, before: Known) -> None:
        """`if` with `then`, or with `continue`. The steps of one side cannot be read from the other."""
        sides: list[tuple[list[_Exit], Fields, Known]] = []
        for port, steps in (("then", keys.then or [{"continue": True}]), ("else", keys.else_)):
            self._exits, visible = [(node.id, port)], len(self._outputs)
            self._known = self._lasting(before, keys.if_, port == "then")
            self._list(steps, (*at, port), context)
            sides.append((self._exits, self._take_outputs(visible), self._known))
        going_on = [side for side in sides if side[0]]
        for exits, outputs, _ in sides:
            is_sure = exits and len(going_on) == 1
            self._outputs |= outputs if is_sure else {name: optional(one) for name, one in outputs.items()}
        self._exits = [one for exits, _, _ in sides for one in exits]
        self._known = going_on[0][2] if len(going_on) == 1 else before

    def _body(self, node: Node, keys: StepKeys, at: Path, context: _Context) -> list[_Exit]:
        """Walk the steps inside a step, if it has any. Gives the port by which it goes on."""
        before, visible = self._known, len(self._outputs)
        inner = replace(context, continued=None, is_concurrent=context.is_concurrent or node.type != "repeat")
        if isinstance(node, BranchesNode):
            outputs: Fields = {}
            for branch, steps in keys.parallel.items():
                self._exits, self._known = [(node.id, branch)], before
                self._list(steps, (*at, "parallel", branch), inner)
                self._lead_to(Route(node=node.id, port="next"))
                outputs |= self._take_outputs(visible)
            self._outputs |= outputs
            if node.branches.needed < len(keys.parallel):
                self._make_optional(visible)
        elif isinstance(node, ForEachNode | RepeatNode):
            own = node.names_inside(self._signatures)
            inner = replace(inner, names=context.names | own, loop=node.id)
            self._known = frozenset(path for path in before if path[0] not in own)
            self._exits = [(node.id, "do" if isinstance(node, ForEachNode) else "repeat")]
            self._list(keys.do or keys.repeat, (*at, self._exits[0][1]), inner)
            self._lead_to(Route(node=node.id, port="next"))
            self._check_end_of_body(node, at, inner)
            if isinstance(node, ForEachNode):
                self._take_outputs(visible)
        self._known = before
        return [(node.id, node.success_port)]

    def _check_end_of_body(self, node: ForEachNode | RepeatNode, at: Path, inner: _Context) -> None:
        with self._reading(inner.names) as (environment, reads):
            check = ConfigCheck(self._checks, node, at, environment)
            if isinstance(node, ForEachNode):
                check.value(node.for_each.result, optional(ANY), "result")
            else:
                with check.checking("until"):
                    environment.check_test(node.repeat.until)
        self._infos[node.id] = self._infos[node.id].model_copy(update={"reads_at_end": reads or None})

    def _handlers(self, node: Node, keys: StepKeys, at: Path, context: _Context, visible: int) -> bool:
        """Walk the handlers, and say whether any of them goes on to the next step."""
        if not keys.on:
            return False
        exits, before, inner_steps = self._exits, self._known, self._take_outputs(visible)
        self._outputs |= {name: optional(one) for name, one in inner_steps.items()}
        ports = [
            port for port in self._signatures.ports(node) if port != node.success_port and not node.cannot_fire(port)
        ]
        ports += ["timed_out"] if keys.timeout else []
        continued: list[_Exit] = []
        handlers_steps: Fields = {}
        for port, steps in keys.on.items():
            if port not in ports:
                hint = "give the step a `timeout`" if port == "timed_out" else suggest(port, ports, "ports")
                self._draft.report(
                    (*at, "on", port), "graph.unknown_port", f'"{node.id}" has no port "{port}" to handle', hint
                )
            self._exits, self._known, outside = [(node.id, port)], before, len(self._outputs)
            self._outputs[node.id] = self._signatures.output_of(node, port) if port in ports else ANY
            self._handled[node.id] = port
            self._list(steps, (*at, "on", port), replace(context, continued=continued))
            if self._exits and not self._draft.edges_lost:
                message = f'the handler for "{port}" can reach its end, and does not say what happens then'
                hint = "end it with `return`, `fail: CODE`, or `continue: true` to go on to the next step"
                self._draft.report((*at, "on", port), "step.handler_unfinished", message, hint)
            handlers_steps |= self._take_outputs(outside)
            del self._handled[node.id], handlers_steps[node.id]
        self._outputs |= inner_steps | {name: optional(one) for name, one in handlers_steps.items()}
        self._exits = exits + continued
        return bool(continued)

    def _continue(self, at: Path, context: _Context) -> None:
        if context.continued is None:
            hint = "it ends a handler under `on`, and goes on to the step after the one that was handled"
            self._draft.report((*at, "continue"), "step.misplaced", "`continue` is not directly inside a handler", hint)
        else:
            context.continued.extend(self._exits)
            self._exits = []

    def _end_of_the_list(self) -> None:
        name = self._name(None, "end", ()) if "end" in self._written_ids else "end"
        self._add(EndNode(id=name, type="end", end=End(outcome="succeeded")))
        self._infos[name] = StepInfo(is_implicit=True)
        self._returns.append({})
        needed = [name for name, one in (self._signatures.plan_output or {}).items() if one.must_be_given]
        if needed and not (self._draft.edges_lost or self._draft.nodes_lost):
            message = f'the plan can reach its end without a `return`, but its `output` requires "{needed[0]}"'
            last = ("steps", len(self._draft.steps or ()) - 1)
            self._draft.report(last, "binding.missing", message, "add a `return` after this step")

    def _take_outputs(self, count: int) -> Fields:
        """Remove the steps that have become readable since there were so many."""
        return dict(reversed([self._outputs.popitem() for _ in range(len(self._outputs) - count)]))

    def _make_optional(self, count: int) -> None:
        self._outputs |= {name: optional(one) for name, one in self._take_outputs(count).items()}

    @staticmethod
    def _lasting(known: Known, test: str | None, outcome: bool) -> Known:
        """What a test shows to later steps. A variable may have changed by then."""
        return together(known, frozenset(path for path in shown_by(test or "", outcome) if path[0] != "state"))


def _ids_in(written: Any) -> Iterator[str]:
    """The ids of the steps in a list, at any depth."""
    for one in written.values() if isinstance(written, dict) else written if isinstance(written, list) else ():
        if isinstance(written, list) and isinstance(one, dict):
            if isinstance(one.get("id"), str):
                yield one["id"]
            yield from _ids_in([one.get(key) for key in ("then", "else", "do", "repeat")])
            yield from (name for key in ("on", "parallel") for name in _ids_in(one.get(key)))
        elif isinstance(one, list):
            yield from _ids_in(one)
