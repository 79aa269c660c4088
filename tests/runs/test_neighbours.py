"""A process that dies or is set up wrongly does no harm through what it shares with the others."""

from pathlib import Path

from tests.support.deployment import User, eventually, refusal
from tests.support.plans import Team, review


def test_a_transaction_that_a_dead_worker_left_open_is_ended(deploy):
    deployment = deploy()
    dying = deployment.start_program("dying", [Path(__file__).with_name("stalling_worker.py")])
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    run = team.start(review())
    team.item(team.ana, run)
    assert team.decide(run).status_code == 202 and not dying.running
    deployment.start_worker()
    team.work(run)
    eventually(lambda: "ended 1 transactions" in deployment.logs())
    assert team.ended(run)["status"] == "succeeded"


def test_an_api_with_a_mistyped_namespace_does_not_take_runs_for_terminated(deployment, team):
    run = team.start(review())
    team.item(team.ana, run)
    astray = deployment.start_api(env={"LOOPPLAN_TEMPORAL_NAMESPACE": "mistyped"})
    response = team.decide(run, by=User(astray.url, team.ana.key))
    astray.stop()
    assert refusal(response) == (503, "temporal.unavailable")
    team.approve(run)
