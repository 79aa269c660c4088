import subprocess

import psutil

from tests.console.support import Visitor, text_of
from tests.support.deployment import LOOPPLAN, loopplan
from tests.support.model_server import ModelServer, envelope


def test_the_demo_runs_every_part_on_the_configured_model(tmp_path):
    with ModelServer() as model:
        model.default = envelope({"report": "Search is better."})
        done = loopplan("demo", env=model.env(), cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count('output:  {"report": "3 changes, of which 1 breaking"}') == 2
    assert done.stdout.count('{"report": "Search is better."}') == len(model.requests) == 2


def test_the_demo_can_leave_a_run_waiting_at_a_named_address_and_then_stops_everything_on_sigterm(tmp_path):
    demo = subprocess.Popen(
        [LOOPPLAN, "demo", "--no-model", "--keep", "--host", "127.0.0.2"],
        stdout=subprocess.PIPE,
        text=True,
        cwd=tmp_path,
    )
    try:
        link = next(line for line in demo.stdout if "Approve it in the console" in line).split()[-1]
        started = psutil.Process(demo.pid).children()
        assert link.startswith("http://127.0.0.2:")
        assert "2.5.0" in text_of(Visitor(link.partition("/sign-in")[0]).accept(link))
        assert {one.laddr.ip for server in started for one in server.net_connections() if one.status == "LISTEN"} == {
            "127.0.0.1"
        }
        demo.terminate()
        demo.communicate(timeout=90)
    finally:
        demo.kill()
    assert (len(started), [process for process in started if process.is_running()]) == (3, [])


def test_dev_refuses_an_address_that_no_link_could_name(tmp_path):
    refused = loopplan("dev", "--host", "0.0.0.0", "--port", 0, "--data-dir", tmp_path)
    assert refused.returncode == 1 and "cannot be used in links" in refused.stderr
