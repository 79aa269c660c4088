"""One deployment with notifiers, MCP servers and a scripted model, and the outside world that it talks to."""

import sys
import threading
from pathlib import Path

import pytest

from loopplan.cli.stack.daemon import free_port
from tests.channels import stock_server
from tests.support.deployment import Deployment
from tests.support.model_server import ModelServer
from tests.support.outside import MailServer, Receiver, Supplier, serving
from tests.support.plans import Team

CONFIG = """
[notifiers]
mail = "mailto://127.0.0.1:{mail_port}?from=loopplan@example.com&mode=insecure"
dead = "json://user:hunter2@127.0.0.1:{closed_port}/hunter2"
nonsense = "nothing://hunter2"

[mcp_servers.stock]
url = "{stock_url}/mcp"
headers = {{X-Key = "hunter2"}}

[mcp_servers.local]
command = "{python}"
args = ["{script}"]

[mcp_servers.gone]
url = "http://127.0.0.1:{closed_port}/hunter2"

[mcp_servers.theirs]
url = "{stock_url}/mcp"
tenants = ["another"]
"""


@pytest.fixture(scope="package")
def mail_server():
    with MailServer() as server:
        yield server


@pytest.fixture(scope="package")
def scripted_model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(scripted_model):
    scripted_model.reset()
    return scripted_model


@pytest.fixture(scope="package")
def deployment(services, mail_server, scripted_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("channels")
    with serving(lambda _: stock_server.build().streamable_http_app()) as stock_url:
        places = {"mail_port": mail_server.port, "closed_port": free_port(), "stock_url": stock_url}
        config = CONFIG.format(**places, python=sys.executable, script=Path(stock_server.__file__))
        (folder / "loopplan.toml").write_text(config)
        env = {"LOOPPLAN_CONFIG": str(folder / "loopplan.toml")}
        deployment = Deployment(services, folder, scripted_model.env() | env)
        deployment.stock_url = stock_url
        yield deployment.start()
        deployment.close()


@pytest.fixture
def team(admin):
    return Team(admin)


@pytest.fixture
def hold():
    """Stalls whatever waits for it until it is set, at the latest when the test ends."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def receiver():
    made = Receiver()
    with serving(made.app):
        yield made


@pytest.fixture
def supplier():
    made = Supplier()
    with serving(made.app):
        yield made
