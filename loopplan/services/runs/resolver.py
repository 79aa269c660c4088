"""Works out all that a commit needs from outside the kernel: names, tokens, changes of seats and business days."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from loopplan.base import clock
from loopplan.base.settings import Settings
from loopplan.base.shapes import Actor
from loopplan.model.agents import Agent
from loopplan.model.calendars import Calendar
from loopplan.model.directory import Listed, Member, Scope
from loopplan.model.messages import Commit, Lookup, Seat, SeatRequest, StepOpened
from loopplan.model.runs import SeatChange, StepRecord, with_revision
from loopplan.model.step_requests import ApprovalRequest
from loopplan.model.verdict import delegate_in, hash_token
from loopplan.services.container import Services
from loopplan.services.runs import reopening, seats, tokens
from loopplan.services.runs.lookups import Directory, names_in
from loopplan.store import directory, steps
from loopplan.store.commits import LookedUp
from loopplan.store.database import Document

T = TypeVar("T")
_KINDS: list[type[Listed]] = [Member, Scope, Agent]


async def with_directory(services: Services, tenant: str, names: Iterable[str], work: Callable[[Directory], T]) -> T:
    """Do pure work on the documents with these names, and again for as long as it asks for one that was not loaded."""
    known, loaded, wanted = Directory((), clock.now()), set[str](), set(names)
    while True:
        if wanted:
            known.add(await directory.named(services.db, tenant, {name[:257] for name in wanted}, _KINDS))
        loaded |= wanted
        result = work(known)
        if not (wanted := known.names_wanted - loaded):
            return result


async def resolve(services: Services, tenant: str, commits: Sequence[Commit]) -> list[LookedUp]:
    """For the commits of one tenant, which share their queries."""
    settings = services.settings

    earlier = [await reopening.earlier_records(services, commit) for commit in commits]

    def look_up(known: Directory) -> list[LookedUp]:
        return [_look_up(settings, commit, known, found) for commit, found in zip(commits, earlier, strict=True)]

    names = (name for commit in commits for opened in commit.opened for name in names_in(opened.request))
    resolved = await with_directory(services, tenant, names, look_up)
    for write in resolved:
        _read_credentials(settings, write)
        await reopening.look_up_children(services, write)
        if write.commit.sought:
            write.recorded = await reopening.recorded_results(services, write.commit)
        if write.commit.seat_request:
            write.seat_change = await _change_seats(services, write.commit, write.commit.seat_request)
        for delay in write.commit.business_days:
            if calendar := await directory.get(services.db, tenant, Calendar, delay.calendar):
                # The first use imports the holiday tables, which would hold up every other run.
                end = await asyncio.to_thread(calendar.after, clock.now(), delay.business_days)
                write.business_days[delay.key] = end
    return resolved


def _look_up(settings: Settings, commit: Commit, known: Directory, earlier: dict[str, Document]) -> LookedUp:
    write = LookedUp(commit, replaced=earlier)
    for opened in commit.opened:
        # Once a run has been resumed, even a message that goes nowhere needs a record, to count its revisions.
        lookup = known.look_up(commit.run_id, opened, commit.starter) or (Lookup() if commit.reopens else None)
        if lookup is None:
            continue
        record = write.records.setdefault(opened.step_id, {})
        if (document := earlier.get(opened.step_id)) and not lookup.error:
            lookup = reopening.reopen(steps.from_document(document), opened, lookup, known, record)
        write.lookups[opened.step_id] = _with_tokens(settings, write, opened, lookup, known)
    return write


def _with_tokens(settings: Settings, write: LookedUp, opened: StepOpened, lookup: Lookup, known: Directory) -> Lookup:
    record = write.records[opened.step_id]
    step = (write.commit.tenant, write.run_id, with_revision(opened.step_id, record.get("revision", 1)))
    if lookup.seats and isinstance(opened.request, ApprovalRequest):
        seated, record["seat_spares"] = _seats_with_tokens(settings, step, lookup.seats, record.get("seat_spares", []))
        record.setdefault("actor", None if opened.request.is_for_a_group else Actor(type="member", id=seated[0].holder))
        record["barred"] = known.excluded(opened.request)
        return lookup.model_copy(update={"seats": tuple(seated)})
    if not lookup.actor:
        return lookup
    token, spare = tokens.mint(settings, *step, lookup.actor), tokens.mint_spare()
    record["spare_token"] = spare
    return lookup.model_copy(update={"token_hashes": (hash_token(token), hash_token(spare))})


def _seats_with_tokens(
    settings: Settings, step: tuple[str, str, str], given: Sequence[Seat], spares: list[str]
) -> tuple[list[Seat], list[str]]:
    """The seats beyond those that have spares are new. `step` is a tenant, a run and a step."""
    seated, spares = list(given), list(spares)
    for number in range(len(spares), len(seated)):
        token = tokens.mint(settings, *step, Actor(type="member", id=seated[number].holder), number)
        spares.append(tokens.mint_spare())
        seated[number] = seated[number].model_copy(update={"token_hashes": (hash_token(token), hash_token(spares[-1]))})
    return seated, spares


def _read_credentials(settings: Settings, write: LookedUp) -> None:
    if not write.commit.credentials:
        return
    events = list(write.commit.events)
    for place, signed in write.commit.credentials.items():
        if (event := events[place]).step_id and event.actor and event.actor.type in ("member", "agent"):
            credential = tokens.read_credential(settings, write.run_id, event.step_id, event.actor, signed)
            events[place] = event.model_copy(update={"credential": credential})
    write.commit = write.commit.model_copy(update={"events": events})


async def _change_seats(services: Services, commit: Commit, request: SeatRequest) -> SeatChange | None:
    if not (stored := await steps.get(services.db, commit.run_id, request.step_id)):
        return None
    # The kernel's seats are the newer, because this very commit may hold a vote.
    step, settings = stored.model_copy(update={"seats": request.seats}), services.settings
    change = await with_directory(
        services, step.tenant, step.undecided, lambda known: _change(settings, step, request, known)
    )
    seated, spares = _seats_with_tokens(
        settings, (step.tenant, step.run_id, step.subject), change.step.seats, step.seat_spares
    )
    return replace(change, step=change.step.model_copy(update={"seats": seated, "seat_spares": spares}))


def _change(settings: Settings, step: StepRecord, request: SeatRequest, known: Directory) -> SeatChange:
    if signal := request.reassignment:
        if hash_token(signal.token) != hash_token(tokens.token_of_reassignment(settings, step, signal)):
            return seats.refuse_token(step)
        change = seats.reassign(step, signal, known)
        credential = tokens.read_credential(settings, step.run_id, step.step_id, signal.by, signal.credential)
        return replace(change, events=[event.model_copy(update={"credential": credential}) for event in change.events])
    if (decision := request.delegated) and (named := delegate_in(decision.token)):
        is_genuine = tokens.is_of_delegate(settings, step, hash_token(decision.token), *named)
        return seats.admit_delegate(step, decision, *named, known) if is_genuine else seats.refuse_token(step)
    return seats.remind(step, request.reminder, known) if request.reminder else seats.escalate(step, known)
