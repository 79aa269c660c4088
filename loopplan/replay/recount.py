"""The progress of a run that has been resumed or migrated.

Its events still tell of the way that it first took, and say nothing of the steps that a dry run has passed since. So
the run is replayed once, and the events since the resume or the migration are counted on top of that.
"""

from dataclasses import replace

from loopplan.model.messages import Event
from loopplan.replay.dry_run import dry_run
from loopplan.services.container import Services
from loopplan.services.runs.overview import EVENTS_PER_LOOK, Overview, keep_progress
from loopplan.services.runs.progress import RunProgress
from loopplan.store import events, runs


async def recounted(services: Services, view: Overview) -> Overview:
    if not view.progress.replayed_at or view.progress.seq < view.events:
        return view
    progress = RunProgress(seq=view.progress.replayed_at)
    # Read again, so that the record is no older than that event.
    run = await runs.get(services.db, view.run.run_id)
    if not run or run.awaits_launch:
        return view

    def take(replayed: list[Event]) -> None:
        for event in replayed:
            progress.take(event)

    await dry_run(services, run, as_it_was=True, on_events=take)
    progress.count(await events.after(services.db, run.run_id, progress.seq, EVENTS_PER_LOOK))
    return replace(view, progress=keep_progress(services, run.run_id, progress))
