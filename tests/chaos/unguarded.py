"""The real `loopplan` command with some of its guards taken out, to show that the checker notices."""

import secrets
from types import SimpleNamespace

from loopplan.cli.main import main
from loopplan.model.verdict import Verdict
from loopplan.services import hooks
from loopplan.services.facades import at_most_once
from loopplan.services.runs import seats, start
from loopplan.services.runs.attempts import Attempt
from loopplan.store import agent_runs, steps

mark, judge, closed, start_run = agent_runs.mark, seats.judge, steps.closed, start.start_run
begin = Attempt.begin


async def never_marked(*_):
    return None


async def mark_as_if_first(db, tenant, key, holder, opening):
    await db["agent_runs"].update_one({"_id": f"{tenant}/{key}"}, {"$set": {"holder": holder}})
    return await mark(db, tenant, key, holder, opening)


def judge_without_conflicts(answer, **facts):
    verdict = judge(answer, **facts)
    return Verdict.REPLAYED if verdict is Verdict.CONFLICT else verdict


def closed_but_still_in_the_inbox(*facts, **more):
    return {"$set": closed(*facts, **more)["$set"]}


def start_run_without_the_key(platform, caller, request, _key):
    return start_run(platform, caller, request, None)


def begin_as_if_http_were_safe(attempt, *, if_interrupted=None, **more):
    return begin(attempt, if_interrupted=None if attempt.job.kind == "http_request" else if_interrupted, **more)


def a_new_id_for_each_repeat(*_):
    return secrets.token_hex(8)


if __name__ == "__main__":
    at_most_once.agent_runs = SimpleNamespace(**vars(agent_runs) | {"get": never_marked, "mark": mark_as_if_first})
    seats.judge = judge_without_conflicts
    steps.closed = closed_but_still_in_the_inbox
    start.start_run = start_run_without_the_key
    Attempt.begin = begin_as_if_http_were_safe
    hooks.delivery_id = a_new_id_for_each_repeat
    main()
