"""When Temporal stored a run's signals. A workflow cannot see that, and what a signal says of itself proves nothing."""

from datetime import UTC, datetime

from temporalio.client import Client
from temporalio.service import RPCError

from loopplan.base import clock
from loopplan.infra.outages import is_missing
from loopplan.model.messages import SignalRange


async def read_signal_times(temporal: Client, wanted: SignalRange) -> list[datetime]:
    times, earlier = await _of_execution(temporal, wanted.run_id, wanted.execution_id)
    first = wanted.first_in_execution
    # A run that continued as new has brought along the signals that it had not got to.
    while first > wanted.start:
        try:
            more, earlier = await _of_execution(temporal, wanted.run_id, earlier)
        except RPCError as error:
            if not is_missing(error):
                raise
            # That history has passed its retention. Running out of time never means approval, so they count as late.
            more = [clock.now()] * (first - wanted.start)
        times, first = more + times, first - len(more)
    return times[wanted.start - first : wanted.end - first]


async def _of_execution(temporal: Client, run_id: str, execution_id: str) -> tuple[list[datetime], str]:
    """The times of an execution's signals, and the id of the execution before it."""
    times, earlier = [], ""
    async for event in temporal.get_workflow_handle(run_id, run_id=execution_id).fetch_history_events():
        if event.HasField("workflow_execution_signaled_event_attributes"):
            times.append(event.event_time.ToDatetime(UTC))
        earlier = earlier or event.workflow_execution_started_event_attributes.continued_execution_run_id
    return times, earlier
