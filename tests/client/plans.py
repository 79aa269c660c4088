from tests.support.deployment import eventually, ok
from tests.support.plans import COUNT, TEXT, callback, edge, fan_out, plan, ref, takes


def one_step(name="ask", **header):
    """The agent `bot` is given the input's `order`, and its `result` is the output."""
    return plan(
        [takes(callback(name), order=TEXT)],
        [edge(f"{name}.completed > done", result=ref("output.result"))],
        entry={"order": ref("plan.input.order")},
        input={"order": TEXT | {"default": "o-1"}},
        output={"result": TEXT},
        **header,
    )


def many_steps(at_once):
    return fan_out(callback("ask", output={"number": COUNT}), at_once)


def start_many(team, count):
    """Start a run with so many steps for `bot`, and wait until all are in its inbox."""
    run = team.start(many_steps(count), input={"items": list(range(count))})
    eventually(lambda: len(ok(team.bot.get("/api/inbox", params={"runId": run}))["items"]) == count)
    return run
