"""One deployment whose models are all the scripted server."""

import threading

import pytest

from loopplan.cli.stack.daemon import free_port
from tests.support.deployment import Deployment

MODELS = """
[models.deepseek]
model = "deepseek/deepseek-flash"
api_base = "{url}"
api_key = "sk-deepseek"

[models.plain]
model = "openai/plain"
api_base = "{url}"
stream = false
tools = false
json_schema = true
params = {{temperature = 0.25}}

[models.surprising]
model = "openai/surprising"
api_base = "{url}"

[models.stubborn]
model = "openai/stubborn"
api_base = "{url}"

[models.priced]
model = "openai/priced"
api_base = "{url}"
price = {{input = 2, output = 10}}

[models.listed]
model = "openai/gpt-4o"
api_base = "{url}"

[models.absent]
model = "openai/absent"
api_base = "http://127.0.0.1:{closed_port}/v1"
"""


@pytest.fixture
def hold():
    """Stalls a reply until it is set, at the latest when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture(scope="session")
def model_deployment(services, model_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    (folder / "loopplan.toml").write_text(MODELS.format(url=model_server.url, closed_port=free_port()))
    env = {"LOOPPLAN_CONFIG": str(folder / "loopplan.toml"), "AGENT_DIALOGUE_SSE_HEARTBEAT_MS": "100"}
    deployment = Deployment(services, folder, model_server.env() | env)
    yield deployment.start()
    deployment.close()


@pytest.fixture
def deployment(model_deployment):
    return model_deployment


@pytest.fixture(scope="session")
def strict_api(model_deployment):
    """A second API process on the same database, with small budgets and no model."""
    env = {
        "LOOPPLAN_MODEL": "",
        "LOOPPLAN_CONFIG": "none.toml",
        "AGENT_DIALOGUE_MAX_TURNS": "3",
        "AGENT_DIALOGUE_MAX_HISTORY_TOKENS": "100",
        "AGENT_DIALOGUE_MAX_TOKENS_PER_SESSION": "500",
        "AGENT_DIALOGUE_MAX_SESSIONS_PER_TENANT": "3",
        "AGENT_DIALOGUE_IDLE_TTL_MS": "600000",
    }
    return model_deployment.start_api(env=env)
