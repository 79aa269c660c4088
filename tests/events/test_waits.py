"""`wait_for_state` on the real stack, and offline."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.support.deployment import eventually, loopplan, ok, refusal
from tests.support.plans import COUNT, TEXT, Team, edge, fan_out, literal, node, plan, ref, takes, wait

PATH = "/builds/1/status"
PASSED = "value.status == 'passed'"


def waiter(path=PATH, when=PASSED, **more):
    config = {"path": path, "output": {"number": COUNT}} | ({"when": when} if when else {})
    return node("build", "wait_for_state", config | more)


def waiting_plan(step=None, **header):
    edges = [edge("build.completed > done", number=ref("output.number"))]
    return plan([step or waiter()], edges, output={"number": COUNT}, **header)


def against_a_timer(deadline):
    return plan(
        [
            node("race", "parallel", {"branches": ["entry", "clock"], "join": "first"}),
            waiter(),
            wait("deadline", deadline),
            node("first", "join", {"mode": "any"}, winner=TEXT),
        ],
        [
            *("race.entry > build", "race.clock > deadline"),
            edge("build.completed > first", winner=literal("entry")),
            edge("deadline.completed > first", winner=literal("clock")),
            edge("first.completed > done", winner=ref("output.first.winner")),
        ],
        output={"winner": TEXT},
    )


def build(status, number=1):
    return {"status": status, "number": number}


def write(team, *values, path=PATH):
    """In one transaction, so that nobody can read any value but the last as the entry."""
    ok(team.admin.post("/api/state/batch", json={"writes": [{"path": path, "value": value} for value in values]}))


def registered(deployment, run, count=1):
    """Wait until the steps have found no entry, so that only a later write can end them."""
    eventually(lambda: deployment.mongo.steps.count_documents({"runId": run, "awaits": {"$exists": True}}) == count)
    return run


def outbox_is_empty(deployment, team):
    return eventually(lambda: not deployment.mongo.awaited_writes.find_one({"tenant": team.admin.tenant}))


def number_from(team, run):
    ended = team.ended(run)
    assert ended["status"] == "succeeded", ended
    return ended["output"]["number"]


def test_an_entry_that_was_written_before_the_step_began_counts(team):
    write(team, build("passed", 7))
    assert number_from(team, team.start(waiting_plan())) == 7


def test_a_value_that_was_replaced_before_the_step_began_does_not_count(team, deployment):
    write(team, build("passed", 1), build("running", 2))
    run = registered(deployment, team.start(waiting_plan()))
    write(team, build("passed", 3))
    assert number_from(team, run) == 3


def test_the_step_waits_for_a_write_at_its_own_path_that_passes_its_test(team, deployment):
    run = registered(deployment, team.start(waiting_plan()))
    write(team, build("running", 1))
    write(team, build("passed", 2), path=f"{PATH}/below")
    write(Team(deployment.new_tenant()), build("passed", 3))
    assert [(step["stepId"], step["kind"]) for step in team.read(run)["waiting"]] == [("build", "wait_for_state")]
    write(team, build("passed", 4) | {"undeclared": True})
    assert number_from(team, run) == 4


@pytest.mark.parametrize("early", [True, False], ids=["early", "late"])
def test_without_a_test_or_an_output_any_value_will_do(team, deployment, early):
    if early:
        write(team, None)
    run = team.start(plan([waiter(when=None, output={})], ["build.completed > done"]))
    if not early:
        registered(deployment, run)
        write(team, None)
    assert team.ended(run)["status"] == "succeeded"


def test_the_first_value_that_passes_is_taken_however_briefly_it_holds(team, deployment):
    run = registered(deployment, team.start(waiting_plan()))
    write(team, *(build("passed" if number in (50, 51, 70) else "running", number) for number in range(80)))
    assert number_from(team, run) == 50


def test_a_brief_value_counts_from_the_moment_that_the_step_is_shown_as_waiting(deploy):
    """The worker stores the step, and is lost before it has looked at the entry."""
    deployment = deploy()
    deployment.start_api(deployment.port)
    stalling = deployment.start_program("worker", ["-c", STALLING_WORKER, "worker"])
    team = Team(deployment.new_tenant())
    write(team, build("passed", 0), build("running", 0))
    run = team.start(waiting_plan())
    eventually(lambda: team.read(run)["waiting"])
    write(team, build("running", 1), build("passed", 2), build("passed", 3), build("archived", 4))
    stalling.stop(signal.SIGTERM)
    deployment.start_worker(wait=False)
    assert number_from(team, run) == 2


STALLING_WORKER = """
from loopplan.cli.main import main
from loopplan.connectors.bulkhead import Throttled
from loopplan.services.state import waits

async def never_begin(*_):
    raise Throttled(0.2)

waits.begin = never_begin
main()
"""


def test_a_write_made_while_no_worker_runs_is_not_lost(deploy):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    run = registered(deployment, team.start(waiting_plan()))
    deployment.worker.stop(signal.SIGTERM)
    write(team, build("passed", 1), build("archived", 2))
    deployment.start_worker(wait=False)
    assert number_from(team, run) == 1


def test_no_write_is_lost_in_a_race_with_the_steps_beginning(team):
    fields = {"lane": TEXT, "name": TEXT}
    team.publish(waiting_plan(waiter("/builds/{{ plan.input.lane }}/{{ plan.input.name }}"), input=fields))

    def race(number):
        chance = Random(number)
        place = {"lane": str(number % 3), "name": str(number)}
        path = f"/builds/{place['lane']}/{place['name']}"
        run = team.start(input=place)
        for status in ("running", "passed"):
            time.sleep(chance.uniform(0, 0.15))
            write(team, build(status, number), path=path)
        return run

    with ThreadPoolExecutor(6) as threads:
        runs = list(threads.map(race, range(60)))
    assert [number_from(team, run) for run in runs] == list(range(60))


def test_the_test_reads_the_runs_input(team, deployment):
    team.publish(waiting_plan(waiter(when="value.number >= plan.input.least"), input={"least": COUNT}))
    runs = [registered(deployment, team.start(input={"least": least})) for least in (2, 4)]
    write(team, *(build("passed", number) for number in (1, 3, 5)))
    assert [number_from(team, run) for run in runs] == [3, 5]


def test_a_value_that_the_test_cannot_read_is_noted_once_and_passed_over(team, deployment):
    run = registered(deployment, team.start(waiting_plan()))
    write(team, "text", {"other": 1}, build("passed", 3))
    assert number_from(team, run) == 3
    assert [event["stepId"] for event in team.events(run) if event["type"] == "state.ignored"] == ["build"]


@pytest.mark.parametrize("early", [True, False], ids=["early", "late"])
def test_a_value_that_passes_but_does_not_fit_the_output_fails_the_step(team, deployment, early):
    misfit = build("passed", "x" * 50_000)
    if early:
        write(team, misfit)
    run = team.start(waiting_plan())
    if not early:
        registered(deployment, run)
        write(team, misfit)
    assert team.ended(run)["error"]["cause"]["code"] == "state.value_invalid"


def test_the_test_reads_the_runs_variables_and_id(team, deployment):
    step = waiter(when="value.status == run.id && value.number > state.seen")
    run = registered(deployment, team.start(waiting_plan(step, state={"seen": COUNT | {"default": 1}})))
    write(team, build("another run", 2), build(run, 1), build(run, 3))
    assert number_from(team, run) == 3


def test_a_large_value_reaches_the_step(team, deployment):
    edges = [edge("build.completed > done", log=ref("output.log"))]
    run = registered(
        deployment, team.start(plan([waiter(when=None, output={"log": TEXT})], edges, output={"log": TEXT}))
    )
    write(team, value := {"log": "x" * 900_000})
    assert team.ended(run)["output"] == value


def test_a_path_that_is_not_valid_fails_the_step(team):
    run = team.start(waiting_plan(waiter("/builds/{{ plan.input.name }}"), input={"name": TEXT}), input={"name": ".."})
    assert team.ended(run)["error"]["cause"]["code"] == "state.path_invalid"


def test_a_cancelled_run_stops_waiting_and_its_neighbour_does_not(team, deployment):
    team.publish(waiting_plan())
    cancelled, other = (registered(deployment, team.start()) for _ in range(2))
    ok(team.admin.post(f"/api/runs/{cancelled}/cancel"))
    registered(deployment, cancelled, count=0)
    write(team, build("passed"))
    assert number_from(team, other) == 1
    assert team.events(cancelled)[-1]["type"] == "run.cancelled"


def test_a_write_beats_a_later_deadline(team, deployment):
    run = registered(deployment, team.start(against_a_timer("PT1H")))
    write(team, build("passed"))
    assert team.ended(run)["output"] == {"winner": "entry"}


def test_a_deadline_ends_the_wait_and_a_later_write_changes_nothing(team, deployment):
    run = team.start(against_a_timer("PT0.3S"))
    assert team.ended(run)["output"] == {"winner": "clock"}
    events = team.events(run)
    write(team, build("passed"))
    outbox_is_empty(deployment, team)
    assert team.events(run) == events


def test_one_write_ends_every_step_on_its_path_whose_test_it_passes(team, deployment):
    written = fan_out(takes(waiter(when="value.number >= input.least"), least=COUNT), 100)
    written["graph"]["edges"][0] = edge("each.item > build", least=ref("output.index"))
    run = registered(deployment, team.start(written, input={"items": [0] * 100}), count=100)
    write(team, build("passed", 69))
    eventually(lambda: len(team.read(run)["waiting"]) <= 30)
    outbox_is_empty(deployment, team)
    assert {step["stepId"] for step in team.read(run)["waiting"]} == {f"each.{n}.build" for n in range(70, 100)}
    write(team, build("passed", 99))
    assert team.ended(run)["output"] == {"count": 100}


def test_nobody_can_answer_the_step_by_hand(team, deployment):
    run = registered(deployment, team.start(waiting_plan()))
    for user in (team.admin, team.bot):
        assert refusal(team.call_back(run, "build", user, output={"number": 1}))[0] == 403
    assert team.read(run)["status"] == "running"


def test_offline_tests_mock_the_entry_by_the_steps_output(tmp_path):
    def case(steps, /, **expect):
        return {"name": str(steps), "steps": steps, "expect": expect}

    cases = [
        case({"build": {"output": {"number": 1}, "after": "PT5M"}}, output={"winner": "entry"}),
        case({"build": {"output": {"number": 1}, "after": "PT2H"}}, output={"winner": "clock"}),
        case({}, output={"winner": "clock"}, steps={"build": "fenced"}),
        case({"build": {"error": {"code": "state.value_invalid"}}}, status="failed"),
    ]
    (tmp_path / "p.json").write_text(json.dumps(against_a_timer("PT1H")))
    (tmp_path / "p.test.json").write_text(json.dumps({"kind": "PlanTest", "plan": "p.json", "cases": cases}))
    done = loopplan("test", tmp_path / "p.test.json")
    assert done.returncode == 0, done.stdout + done.stderr
