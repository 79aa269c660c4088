import signal
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from loopplan.cli.stack.daemon import accepts
from tests.support.deployment import eventually, ok
from tests.support.dialogue import Chat, add_facade, names, said
from tests.support.model_server import ModelServer, Reply
from tests.support.plans import TEXT, Team, edge, node, plan, ref


def test_sigterm_lets_a_request_a_stream_and_a_model_call_finish_and_ends_what_only_waits(deploy):
    hold = Event()
    with ModelServer() as model, ThreadPoolExecutor(5) as pool:
        model.default = Reply("Worth the wait.", hold=hold)
        deployment = deploy(model.env()).start()
        team = Team(admin := deployment.new_tenant())
        add_facade(admin)
        done = edge("ask.completed > done", text=ref("output.text"))
        run = team.start(plan([node("ask", "call_model", {"prompt": "Well?"})], [done], output={"text": TEXT}))
        sse = {"Accept": "text/event-stream"}
        waiting = [
            pool.submit(admin.get, "/api/inbox?wait=60"),
            pool.submit(admin.get, f"/api/runs/{run}/events", headers=sse),
            pool.submit(admin.get, "/api/state/events?namespace=/tasks/1", headers=sse),
        ]
        whole, streamed = Chat(admin), Chat(admin)
        turn, stream = pool.submit(whole.say), pool.submit(streamed.stream)
        eventually(lambda: model.open == 3, 90)

        for process in (deployment.api, deployment.worker):
            process.send(signal.SIGTERM)
        assert [request.result(15).status_code for request in waiting] == [200, 200, 200]
        eventually(lambda: not accepts(deployment.port))
        # sse-starlette looks twice a second for a shutdown, and would cut the stream if it saw one.
        time.sleep(1.2)
        assert deployment.api.running and deployment.worker.running
        hold.set()

        assert turn.result()["response"] == said(stream.result()) == "Worth the wait."
        assert names(stream.result())[-1] == "done"
        assert [process.process.wait(60) for process in (deployment.api, deployment.worker)] == [0, 0]
        assert "Traceback" not in deployment.logs()

        deployment.start()
        assert team.ended(run)["output"] == {"text": "Worth the wait."}
        assert [chat.read()["turnCount"] for chat in (whole, streamed)] == [1, 1]
        assert (len(model.requests), ok(admin.get("/api/agent-runtime/metrics"))["inFlight"]) == (3, 0)
