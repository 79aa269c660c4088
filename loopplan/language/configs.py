"""Checks each node's config: the values, text and tests in it, and the keys that depend on each other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import assert_never

from pydantic.alias_generators import to_camel

from loopplan.base import limits
from loopplan.language import nodes, presence
from loopplan.language.diagnostics import CompileError, suggest
from loopplan.language.draft import Draft
from loopplan.language.edges import EdgeCheck
from loopplan.language.fields import Field
from loopplan.language.signatures import Signatures
from loopplan.language.times import parse_until
from loopplan.language.typing_rules import ANY, STRING, misfit, optional, record, required
from loopplan.language.values import Value

_SCOPE, _AGENT, _SOMEONE = required("scope"), required("agent"), optional(required("member"))


class ConfigCheck:
    def __init__(self, draft: Draft, signatures: Signatures, wiring: EdgeCheck, node: nodes.Node) -> None:
        self._draft, self._signatures, self._wiring, self._node = draft, signatures, wiring, node
        self._at = (*draft.places[node.id], to_camel(node.type))
        self._known = wiring.presence.at(node.id)
        self._environment = signatures.at(node).knowing(self._known)

    def run(self) -> None:
        match node := self._node:
            case nodes.ApprovalNode():
                self._text("assignee", node.request_approval.assignee)
                self._text("summary", node.request_approval.summary)
                self._values("exclude", node.request_approval.exclude, _SOMEONE)
            case nodes.MessageNode():
                self._message(node.send_message)
            case nodes.VariableNode():
                self._assignments(node.set_variable.assignments)
            case nodes.WaitNode():
                self._until(node.wait.until)
            case nodes.EndNode():
                self._end(node)
            case nodes.ConditionNode():
                self._cases(node.condition.cases)
            case nodes.ParallelNode():
                self._distinct("branches", node.parallel.branches)
                self._opener(node.parallel.join)
            case nodes.FanOutNode():
                self._value(node.fan_out.items, required("array"), "items")
                self._opener(node.fan_out.join)
            case nodes.JoinNode():
                self._join(node)
            case nodes.LoopNode():
                if node.loop.while_ is not None:
                    with self._checking("while"):
                        self._environment.check_test(node.loop.while_)
            case nodes.CallPlanNode():
                self._call(node)
            case nodes.AgentNode():
                self._value(node.run_agent.agent, _AGENT, "agent")
                self._value(node.run_agent.task_id, optional(STRING), "taskId")
            case nodes.ModelNode():
                self._text("prompt", node.call_model.prompt)
            case nodes.WriteStateNode():
                self._text("path", node.write_state.path)
                self._value(node.write_state.value, ANY, "value")
            case nodes.ReadStateNode():
                self._text("path", node.read_state.path)
            case _:
                assert_never(node)

    def _message(self, message: nodes.SendMessage) -> None:
        self._text("text", message.text)
        self._value(message.scope, _SCOPE, "scope")
        self._value(message.responder, _AGENT, "responder")
        self._value(message.work_scope, _SCOPE, "workScope")
        self._values("relatedScopes", message.related_scopes, _SCOPE)
        self._values("mentions", message.mentions, _SOMEONE)
        callback = message.completion == "callback"
        for key in ("responder", "work_scope", "callback_output"):
            self._only_with("completion: callback", callback, to_camel(key), getattr(message, key))
        if not callback:
            self._only_with("completion: callback", False, "relatedScopes", message.related_scopes or None)

    def _assignments(self, assignments: list[nodes.Assignment]) -> None:
        self._distinct("assignments", [assignment.state for assignment in assignments])
        state = self._signatures.state
        for index, assignment in enumerate(assignments):
            wanted = optional(ANY)
            if state is not None and assignment.state not in state:
                message = f'the plan has no state "{assignment.state}"'
                hint = suggest(assignment.state, state, "variables")
                self._draft.report((*self._at, "assignments", index, "state"), "ref.unknown", message, hint)
            elif state is not None:
                # Others rely on a variable with a default being there, so it cannot be set to nothing.
                field = state[assignment.state]
                wanted = field.model_copy(update={"required": field.always_there, "default": None})
            self._value(assignment.value, wanted, "assignments", index, "value")

    def _until(self, until: Value) -> None:
        if not isinstance(until.value, str):
            return self._value(until, STRING, "until")
        try:
            parse_until(until.value)
        except ValueError as error:
            self._draft.report((*self._at, "until", "value"), "field.invalid", f'"until": {error}')
        return None

    def _end(self, node: nodes.EndNode) -> None:
        self._only_with("outcome: failed", node.end.outcome == "failed", "code", node.end.code)
        if reply := node.end.reply:
            with self._checking("reply", "text"):
                self._environment.check_text(reply.text)
            if reply.status == "ok" and node.end.outcome == "failed":
                message = "a failing end cannot tell the requester that all went well"
                self._draft.report((*self._at, "reply", "status"), "field.invalid", message, "write `declined`")
        if node.end.outcome == "succeeded" and node.input and self._signatures.plan_output not in (None, node.input):
            message = "a succeeding end takes the plan's `output` as its input"
            self._draft.report((*self._at[:-1], "input"), "field.invalid", message, "remove this `input`")

    def _cases(self, cases: list[nodes.Case]) -> None:
        known, environment = self._known, self._environment
        for index, case in enumerate(cases):
            if case.port in ("default", "failed"):
                message = f'every condition has a port "{case.port}" of its own'
                self._draft.report((*self._at, "cases", index, "port"), "field.invalid", message, "pick another name")
            with self._checking("cases", index, "when"):
                environment.check_test(case.when)
            known = presence.together(known, presence.shown_by(case.when, False))
            environment = environment.knowing(known)

    def _opener(self, join: str) -> None:
        at = (*self._at, "join")
        if (closer := self._wiring.node(join, at)) and closer.type != "join":
            self._draft.report(at, "field.invalid", f'"{join}" is not a `join`')
        elif closer and (other := self._signatures.openers[join]) is not self._node:
            self._draft.report(at, "field.invalid", f'"{other.id}" ends at "{join}" too', "give each its own join")

    def _join(self, node: nodes.JoinNode) -> None:
        join, opener = node.join, self._signatures.openers.get(node.id)
        self._only_with("mode: count", join.mode == "count", "count", join.count)
        if isinstance(opener, nodes.ParallelNode) and (join.count or 0) > len(opener.parallel.branches):
            message = f'"{opener.id}" has only {len(opener.parallel.branches)} branches'
            self._draft.report((*self._at, "count"), "field.invalid", message)
        if join.distinct_by:
            with self._checking("distinctBy"):
                if join.distinct_by not in node.input:
                    hint = suggest(join.distinct_by, node.input, "inputs")
                    raise CompileError("ref.unknown", f'"{node.id}" takes no input "{join.distinct_by}"', hint)
                if not node.input[join.distinct_by].always_there:
                    raise CompileError(
                        "type.mismatch", f'"{join.distinct_by}" may be absent', "give it `required: true`"
                    )

    def _call(self, node: nodes.CallPlanNode) -> None:
        if not (callee := self._signatures.callees.get(node.id)):
            return
        if callee.depth > limits.CALL_DEPTH:
            message = f"plans call each other deeper than the limit of {limits.CALL_DEPTH} levels"
            self._draft.report((*self._at, "plan"), "field.invalid", message)
        if node.input and (reason := misfit(record(node.input), record(callee.input))):
            message = f'this is not the input of "{node.call_plan.plan}": {reason}'
            hint = "leave `input` out, and the node takes the called plan's"
            self._draft.report((*self._at[:-1], "input"), "type.mismatch", message, hint)

    def _only_with(self, setting: str, is_set: bool, key: str, given: object) -> None:
        if is_set and given is None:
            self._draft.report((*self._at, key), "field.missing", f'`{setting}` needs "{key}"', f'add "{key}" here')
        elif given is not None and not is_set:
            self._draft.report((*self._at, key), "field.invalid", f'"{key}" goes only with `{setting}`')

    def _distinct(self, key: str, names: Iterable[str]) -> None:
        seen = set()
        for index, name in enumerate(names):
            if name in seen:
                self._draft.report((*self._at, key, index), "field.invalid", f'"{name}" appears twice')
            seen.add(name)

    def _values(self, key: str, values: list[Value], wanted: Field) -> None:
        for index, value in enumerate(values):
            self._value(value, wanted, key, index)

    def _value(self, value: Value | None, wanted: Field, *path: str | int) -> None:
        if value is not None:
            with self._checking(*path, *value.model_fields_set):
                self._environment.check(value, wanted)

    def _text(self, key: str, text: str) -> None:
        with self._checking(key):
            self._environment.check_text(text)

    @contextmanager
    def _checking(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except CompileError as mistake:
            self._draft.source.report((*self._at, *path), mistake)
