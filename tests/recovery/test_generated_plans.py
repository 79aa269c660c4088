"""Generated plans that fail at each step in turn, and are resumed, end as they would have with no failure."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random

import pytest
from starlette.responses import JSONResponse, Response

from tests.approvals.support import steps
from tests.recovery.support import post
from tests.support.deployment import eventually, ok

STATE = {"total": {"type": "integer", "default": 0}}


def generated(chance, names, depth=0, path="", is_concurrent=False):
    """Each call adds its response to a total. Where nothing runs beside it, it also sends the total."""
    written = []
    for _ in range(chance.randint(1 + (not depth), 3 - depth // 2)):
        name, kind = f"s{next(names)}", chance.choice(["call"] + ["call", "each", "both", "repeat", "if"] * (depth < 2))
        if kind == "call":
            call = post(name, "/{{ run.id }}/" + name + path, None if is_concurrent else {"total": "{{ state.total }}"})
            call["httpRequest"]["output"] = {"n": "integer"}
            written += [call, {"setVariable": {"total": f"{{{{ state.total + steps.{name}.body.n }}}}"}}]
        elif kind == "each":
            body = generated(chance, names, depth + 1, f"{path}-{{{{ {name} }}}}", True)
            written.append({"forEach": [1, 2], "as": name, "do": body, "maxConcurrency": chance.choice([1, 10])})
        elif kind == "both":
            written.append({"parallel": {side: generated(chance, names, depth + 1, path, True) for side in "ab"}})
        elif kind == "repeat":
            body = generated(chance, names, 2, path + "-{{ index }}", is_concurrent)
            written.append({"repeat": body, "until": "index == 1", "max": 2})
        else:
            sides = {side: generated(chance, names, depth + 1, path, is_concurrent) for side in ("then", "else")}
            written.append({"if": "2 > 1" if is_concurrent else "state.total % 2 == 0", **sides})
    return written


class Ledger:
    """A service that refuses one path of each run, once. A response depends only on its request."""

    def __init__(self):
        self.refusing, self.done = {}, Counter()

    def answer(self, call):
        _, run, path = call.target.split("/")
        if self.refusing.get(run) == path:
            del self.refusing[run]
            return Response(status_code=400)
        self.done[run, path, call.body] += 1
        return JSONResponse({"n": len(path) + json.loads(call.body or "{}").get("total", 0) % 7})

    def effects_of(self, run):
        return {(path, body): times for (of, path, body), times in self.done.items() if of == run}


@pytest.mark.parametrize("seed", range(6))
def test_a_resumed_run_has_the_output_and_the_effects_of_one_that_never_failed(team, seed):
    ledger = Ledger()
    team.service.default = ledger.answer
    body = generated(Random(seed), count())
    # The wait lets the test tell the service which call of the run to refuse.
    gate = {"waitForState": {"path": "/go/{{ run.id }}"}}
    team.publish(steps(gate, *body, {"return": {"total": "{{ state.total }}"}}, state=STATE))

    def run_failing_at(path):
        ledger.refusing[run := team.start()] = path
        ok(team.admin.put(f"/api/state/entries/go/{run}", json={"value": {}}))
        if path:
            assert team.ended(run)["status"] == "failed"
            # A call beside the failed one may still be in flight, and until it has ended a resume needs force.
            eventually(lambda: team.resume(run).status_code == 200, seconds=10)
        return team.output(run), ledger.effects_of(run)

    expected = run_failing_at(None)
    paths = [path for path, _ in expected[1]]
    with ThreadPoolExecutor(6) as pool:
        assert paths and list(pool.map(run_failing_at, paths)) == [expected] * len(paths)
