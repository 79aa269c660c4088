"""`wait`"""

from datetime import timedelta

from pydantic import ValidationError

from loopplan.language.delays import BusinessDays
from loopplan.language.steps.wait import BUSINESS_DAYS, BUSINESS_DAYS_IN_WORDS, WaitNode
from loopplan.language.times import LONGEST, format_timestamp, parse_until
from loopplan.model.messages import Receipt
from loopplan.model.step_requests import TimerRequest
from workflows.kernel.machine import Machine, StepFailed, end_of
from workflows.kernel.state import Step, Waiting


def enter(machine: Machine, step: Step, node: WaitNode) -> None:
    until = _business_days(machine, step, node) if node.wait.counts_business_days else _time(machine, step, node)
    machine.begin_delays(until, node.wait.timeout)
    machine.wait(step, TimerRequest(until=until, timeout=node.wait.timeout), "", with_input=False)


def _time(machine: Machine, step: Step, node: WaitNode) -> str:
    until: str = machine.value(step, node.wait.until)
    try:
        parse_until(until)
    except ValueError as error:
        raise StepFailed("wait.until_invalid", f'"{until[:64]}": {error}') from None
    return until


def _business_days(machine: Machine, step: Step, node: WaitNode) -> BusinessDays:
    try:
        return BusinessDays.model_validate(machine.value(step, node.wait.until, BUSINESS_DAYS))
    except ValidationError:
        raise StepFailed("wait.until_invalid", f"expected {BUSINESS_DAYS_IN_WORDS}") from None


def start_clock(machine: Machine, waiting: Waiting, request: TimerRequest, receipt: Receipt) -> None:
    now = receipt.at
    until = parse_until(request.until) if isinstance(request.until, str) else end_of(request.until, receipt)
    pause, port = until if isinstance(until, timedelta) else until - now, "completed"
    if request.timeout is not None and pause > (timeout := end_of(request.timeout, receipt) - now):
        pause, port = timeout, "timed_out"
    if pause <= timedelta(0):
        machine.finish(waiting.step, port)
    elif pause > LONGEST:
        machine.fail(waiting.step, StepFailed("wait.until_invalid", "the time is more than 100 years away").failure)
    else:
        waiting.port_on_time, waiting.label = port, format_timestamp(now + pause)
        machine.set_timer(now + pause, waiting.step.id)
