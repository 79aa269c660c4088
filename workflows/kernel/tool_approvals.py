"""An agent's tool calls that wait for people.

The agent's job returns the calls, and each gets an ordinary approval step beside the agent's own. Such a step is in no
plan, so it leads nowhere: it closes, and its record keeps the decision. Meanwhile the agent's step has no job, and is
no call of the loops around it. When the last approval has closed, the job runs again and reads the records.

A replay never reaches these steps. The agent's job asks again for those that are still undecided.
"""

from collections.abc import Iterable

from loopplan.base.shapes import JsonObject
from loopplan.language.signatures import MANAGER
from loopplan.model.jobs import Job
from loopplan.model.messages import Accepted
from loopplan.model.step_requests import ApprovalRequest
from loopplan.model.tool_approvals import STARTER, GatedCall, agent_step_of
from workflows.kernel.machine import EFFORT_OF_A_GROUP, Machine
from workflows.kernel.state import Ballot, Proceed, Step, Waiting
from workflows.steps import for_each


def ask(machine: Machine, agent: Waiting, job: Job, calls: Iterable[GatedCall]) -> None:
    agent.next_attempt = job.attempt + 1
    if agent.is_call:
        agent.is_call, agent.needs_place = False, True
        machine.count_call(agent.step, -1)
    for call in calls:
        terms, request = call.approval, _request(call, machine.facts.started_by.id)
        step = Step(call.step_id, agent.step.node, agent.step.place, {"tool": call.tool, "arguments": call.arguments})
        if machine.watcher:
            machine.watcher.entered(step)
        machine.wait(step, request, request.text)
        agent.approvals.append(step.id)
        machine.state.waiting[step.id].ballot = Ballot(of_tool=terms)
        machine.add_effort(EFFORT_OF_A_GROUP if terms.candidates else 0)
        machine.begin_delays(terms.timeout, terms.remind, terms.escalate.after if terms.escalate else None)
        if terms.timeout:
            machine.state.batch.timeouts[step.id] = terms.timeout


def _request(call: GatedCall, starter: str) -> ApprovalRequest:
    def name(written: str | None) -> str | None:
        return starter if written == STARTER else written

    terms = call.approval
    who: JsonObject = {"assignee": name(terms.assignee) or "", "manager_of": name(terms.manager_of)}
    if group := terms.candidates:
        who |= {"scope_of_candidates": group.scope, "candidates": list(map(name, group.members or ()))}
        who |= {"quorum": terms.quorum or 1, "allow_starter": bool(terms.allow_starter)}
    if escalate := terms.escalate:
        who |= {"escalates_to_manager": True} if escalate.to == MANAGER else {"escalate_to": name(escalate.to)}
    return ApprovalRequest(**who, text=f"{call.agent} asks to call {call.tool}", exclude=list(map(name, terms.exclude)))


def decided(machine: Machine, step: Step, port: str, output: JsonObject, answer: Accepted) -> None:
    machine.close(step, port, answer, output)
    machine.record("step.completed", step, port=port, actor=answer.actor)
    _closed(machine, step)


def timed_out(machine: Machine, step: Step) -> None:
    machine.close(step, None)
    machine.record("step.completed", step, port="timed_out")
    _closed(machine, step)


def _closed(machine: Machine, step: Step) -> None:
    agent = machine.state.waiting[agent_step_of(step.id) or ""]
    agent.approvals.remove(step.id)
    if not agent.approvals:
        machine.state.agenda.append(Proceed(agent.step.id))


def fail_if_unasked(machine: Machine, opened: Iterable[str]) -> None:
    """After a commit: fail each agent's step with an approval that nobody could be asked."""
    for agent_step in filter(None, map(agent_step_of, opened)):
        if (agent := machine.state.waiting.get(agent_step)) and agent.failure:
            machine.fail(agent.step, agent.failure)


def proceed(machine: Machine, task: Proceed) -> None:
    if not ((agent := machine.state.waiting.get(task.agent_step)) and agent.work and agent.next_attempt):
        return
    if agent.needs_place:
        if full := for_each.full_frame(machine, agent.step.place):
            full.queue.append(task)
            return
        agent.is_call, agent.needs_place = True, False
        machine.count_call(agent.step, 1)
    machine.add_job(agent.work, agent.step, attempt=agent.next_attempt)
    agent.next_attempt = None
