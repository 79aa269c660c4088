import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest
from pymongo.errors import AutoReconnect

from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.cli.stack.daemon import Daemon
from loopplan.cli.stack.dev import dev_stack
from loopplan.infra.platform import Platform
from loopplan.store.database import Database
from tests.support.deployment import LOOPPLAN


@pytest.mark.parametrize("how", ["spawn", "repeat"])
@pytest.mark.parametrize(("error", "has_traceback"), [(KeyError("bug"), True), (AutoReconnect("down"), False)])
async def test_a_background_bug_is_logged_with_its_traceback_and_an_outage_without(
    services, caplog, how, error, has_traceback
):
    async def work():
        raise error

    uri = services.mongo_uri()
    platform = Platform(Settings(mongo_uri=uri, secret="s" * 16), Database(uri))
    platform.spawn(work()) if how == "spawn" else platform.repeat(work, 60)
    for _ in range(3):
        await asyncio.sleep(0)
    await platform.close()
    assert [record.exc_info and record.exc_info[1] for record in caplog.records] == [error if has_traceback else None]


@pytest.mark.parametrize(
    ("words", "when", "program"),
    [("dev --port 0", "ready", "mongod"), ("demo --no-model --keep", "Approve it in the console", "temporal")],
)
def test_the_local_stack_stops_and_names_the_program_that_died(tmp_path, words, when, program):
    env = os.environ | {"LOOPPLAN_DATA_DIR": str(tmp_path / "data"), "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([LOOPPLAN, *words.split()], env=env, cwd=tmp_path, **pipes) as stack:
        try:
            assert any(when in line for line in stack.stdout)
            [note] = tmp_path.glob(f"*/{program}.pid")
            os.kill(json.loads(note.read_text())[0], signal.SIGKILL)
            _, errors = stack.communicate(timeout=60)
        finally:
            stack.kill()
    assert stack.returncode == 1 and f"error program.failed: {program} stopped" in errors
    assert list(tmp_path.glob("*/*.pid")) == []


async def test_the_local_stack_stops_when_its_model_has_died(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    model = Daemon("ollama", tmp_path)
    model.start([sys.executable, "-c", "import signal; signal.pause()"])
    with pytest.raises(ApiError, match="ollama stopped"):
        async with dev_stack(tmp_path, 0, services_only=True, model_settings={"LOOPPLAN_MODEL": "openai/local"}):
            model.send(signal.SIGKILL)
            await asyncio.sleep(60)
    model.stop()
