"""The manual's examples for agents, dialogue and models."""

import os
import re
import subprocess
from pathlib import Path

from loopplan.agents.envelope import read_envelope
from loopplan.agents.settings import AgentSettings
from tests.support.dialogue import CODE

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_profile_applies_and_the_shell_example_chats_with_it(admin, model, tmp_path):
    (tmp_path / "desk.yaml").write_text(example("agents.md", "yaml"))
    applied = admin.cli("apply", tmp_path / "desk.yaml")
    assert applied.returncode == 0, applied.stderr
    env = os.environ | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key}
    shown = subprocess.run(["sh", "-ec", example("dialogue.md", "sh")], env=env, capture_output=True, text=True)
    assert '"response":"Hello there."' in shown.stdout, shown.stderr
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["state_read", "submit_request"]


def test_the_envelope_is_one():
    assert read_envelope(example("agents.md", "json"), CODE)["status"] == "ok"


def test_the_settings_file_names_its_models(tmp_path, monkeypatch):
    (tmp_path / "loopplan.toml").write_text(example("models.md", "toml"))
    monkeypatch.setenv("LOOPPLAN_CONFIG", str(tmp_path / "loopplan.toml"))
    monkeypatch.delenv("LOOPPLAN_MODEL", raising=False)
    settings = AgentSettings.load()
    assert settings.entries()[settings.model].model == "deepseek/deepseek-flash"
    assert settings.entries()["in-house"].json_schema
