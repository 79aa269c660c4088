from tests.support.deployment import loopplan
from tests.support.model_server import ModelServer, envelope


def test_the_demo_runs_every_part_on_the_configured_model(tmp_path):
    with ModelServer() as model:
        model.default = envelope({"report": "Search is better."})
        done = loopplan("demo", env=model.env(), cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count('output:  {"report": "3 changes, of which 1 breaking"}') == 2
    assert done.stdout.count('{"report": "Search is better."}') == len(model.requests) == 2
