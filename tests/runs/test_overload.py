from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import ok
from tests.support.plans import Team, message, plan


def test_past_its_limit_the_api_refuses_with_retry_after_and_loses_nothing_that_it_accepted(deploy):
    team = Team(deploy({"LOOPPLAN_MAX_REQUESTS": "2"}).start().new_tenant())
    team.publish(plan([message("tell")], ["tell.completed > done"]))
    with ThreadPoolExecutor(40) as pool:
        responses = list(pool.map(lambda _: team.admin.post("/api/runs", json={"plan": "p"}), range(200)))
    answers = Counter((r.status_code, r.json().get("code"), r.headers.get("Retry-After")) for r in responses)
    assert set(answers) == {(200, None, None), (503, "overloaded", "1")}
    accepted = sorted(ok(response)["runId"] for response in responses if response.is_success)
    assert [team.ended(run)["status"] for run in accepted] == ["succeeded"] * len(accepted)
    assert sorted(message["runId"] for message in team.messages()) == accepted
