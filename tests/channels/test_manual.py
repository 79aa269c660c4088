"""The manual's examples for channels, outside agents and MCP."""

from apprise import Apprise

from loopplan.agents.mcp_tools import McpSettings
from loopplan.connectors.settings import DeliverySettings
from tests.agents.test_manual import example
from tests.channels.support import asking, set_bot, set_channels
from tests.support.outside import SECRET


def function(page, name):
    defined = {}
    exec(example(page, "python"), defined)
    return defined[name]


def test_the_documents_apply(admin, tmp_path):
    for page in ("channels", "outside-agents", "mcp"):
        (tmp_path / f"{page}.yaml").write_text(example(f"{page}.md", "yaml"))
    applied = admin.cli("apply", tmp_path)
    assert applied.returncode == 0, applied.stderr
    assert "ZXhhbXBsZ" not in applied.stdout and "example-token" not in applied.stdout


def test_the_settings_load(tmp_path, monkeypatch):
    (tmp_path / "loopplan.toml").write_text(example("channels.md", "toml") + example("mcp.md", "toml"))
    monkeypatch.setenv("LOOPPLAN_CONFIG", str(tmp_path / "loopplan.toml"))
    services = [Apprise.instantiate(url.get_secret_value()) for url in DeliverySettings.load().notifiers.values()]
    assert [str(service.service_name) for service in services] == ["E-Mail", "Slack", "Feishu", "DingTalk"]
    assert list(McpSettings.load().mcp_servers) == ["stock", "files"]


def test_the_receivers_verify_and_call_back(team, receiver):
    set_channels(team, receiver.hook("ops"))
    set_bot(team, gatewayUrl=f"{receiver.url}/bot", gatewaySecret=SECRET)
    run = team.start(asking())
    [notice], [item] = receiver.wait_for("ops"), receiver.wait_for("bot")
    assert function("channels.md", "read_notice")(SECRET, notice.body, notice.headers)["runId"] == run
    function("outside-agents.md", "work_on")(SECRET, item.body, item.headers)
    assert team.ended(run)["output"] == {"result": "checked: Please check"}


async def test_the_mcp_client_works_off_its_inbox(team):
    run = team.start(asking())
    await function("mcp.md", "work_once")(team.bot.url, team.bot.key)
    assert team.ended(run)["output"] == {"result": "fine"}
