"""`wait`"""

from datetime import datetime, timedelta

from loopplan.language.steps.wait import WaitNode
from loopplan.language.times import LONGEST, format_timestamp, parse_duration, parse_until
from loopplan.model.step_requests import TimerRequest
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step, Waiting


def enter(machine: Machine, step: Step, node: WaitNode) -> None:
    until = machine.value(step, node.wait.until)
    try:
        parse_until(until)
    except ValueError as error:
        raise StepFailed("wait.until_invalid", f'"{until[:64]}": {error}') from None
    machine.wait(step, TimerRequest(until=until, timeout=node.wait.timeout), "", with_input=False)


def start_clock(machine: Machine, waiting: Waiting, request: TimerRequest, now: datetime) -> None:
    until = parse_until(request.until)
    pause, port = until if isinstance(until, timedelta) else until - now, "completed"
    if request.timeout is not None and pause > (timeout := parse_duration(request.timeout)):
        pause, port = timeout, "timed_out"
    if pause <= timedelta(0):
        machine.finish(waiting.step, port)
    elif pause > LONGEST:
        machine.fail(waiting.step, StepFailed("wait.until_invalid", "the time is more than 100 years away").failure)
    else:
        waiting.port_on_time, waiting.label = port, format_timestamp(now + pause)
        machine.set_timer(now + pause, waiting.step.id)
