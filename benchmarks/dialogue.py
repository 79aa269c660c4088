"""A streamed turn of 200 chunks against a bare relay, and 200 streams open at once."""

import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil

from loopplan.cli.stack.daemon import Daemon, accepts, free_port
from tests.support.deployment import Deployment, User, eventually
from tests.support.dialogue import Chat, add_facade, read_events, said
from tests.support.model_server import ModelServer, Reply

ANSWER = Reply([f"w{number} " for number in range(200)])
ROUNDS, TURNS, STREAMS = 5, 10, 200
ROOMY = dict.fromkeys(
    ("LOOPPLAN_AGENT_CONCURRENCY", "LOOPPLAN_TENANT_CONCURRENCY", "AGENT_DIALOGUE_MAX_SESSIONS_PER_TENANT"), "1000"
)


def run(services, folder) -> None:
    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())
        deployment, relay, port = (
            Deployment(services, folder, model.env() | ROOMY),
            Daemon("relay", folder),
            free_port(),
        )
        stack.callback(deployment.close)
        stack.callback(relay.stop)
        relay.start(
            [sys.executable, Path(__file__).with_name("relay.py"), str(port), model.url], {"PYTHONSAFEPATH": "1"}
        )
        api = deployment.start_api(deployment.port)
        relay.wait_until(lambda: accepts(port))
        admin, direct = deployment.new_tenant(), User(f"http://127.0.0.1:{port}", "none")
        add_facade(admin)

        def through_relay():
            with direct.stream("POST", "/stream", json={"text": "Hi"}) as response:
                return list(read_events(response))

        # Chunks that come in a burst can be sent on together, and those of a real model come one by one.
        for name, gap in (("in a burst", 0), ("1 ms apart", 0.001)):
            model.default = replace(ANSWER, gap=gap)
            rounds = [
                (_cpu_ms(Chat(admin).stream, api, services.mongod), _cpu_ms(through_relay, relay))
                for _ in range(1 + ROUNDS)
            ][1:]
            _report(name, rounds)
        _hold_open(admin, model)


def _cpu_ms(turn, *daemons):
    """Each process's CPU time for one turn."""

    def spent():
        return [sum(psutil.Process(daemon.process.pid).cpu_times()[:2]) for daemon in daemons]

    before = spent()
    for _ in range(TURNS):
        assert said(turn()) == "".join(ANSWER.text)
    return [(end - start) * 1000 / TURNS for start, end in zip(before, spent(), strict=True)]


def _report(name, rounds):
    ratios = [api / relay for (api, _), (relay,) in rounds]
    api, mongod, relay = map(statistics.median, zip(*(ours + theirs for ours, theirs in rounds), strict=True))
    print(
        f"streamed turn, 200 chunks {name}: {statistics.median(ratios):.2f}x the relay's CPU"
        f" ({min(ratios):.2f} to {max(ratios):.2f}; goal 1.25x); API {api:.0f} ms, relay {relay:.0f} ms,"
        f" and MongoDB {mongod:.0f} ms"
    )


def _hold_open(admin, model):
    chats, all_open = [Chat(User(admin.url, admin.key)) for _ in range(STREAMS)], threading.Event()
    model.default = replace(ANSWER, hold=all_open)
    with ThreadPoolExecutor(STREAMS) as threads:
        try:
            turns = [threads.submit(chat.stream) for chat in chats]
            eventually(lambda: model.open == STREAMS, seconds=50)
        finally:
            started = time.perf_counter()
            all_open.set()
    whole = sum(said(turn.result()) == "".join(ANSWER.text) and turn.result()[-1][0] == "done" for turn in turns)
    print(f"{STREAMS} open streams: {whole} had every chunk, in {time.perf_counter() - started:.1f} s")
    assert whole == STREAMS
