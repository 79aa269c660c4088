"""One deployment that knows an MCP server and trusts a private certificate authority, and the services it calls."""

import threading
from contextlib import closing

import pytest

from loopplan.cli.stack.daemon import free_port
from tests.connections.certificates import Authority
from tests.connections.support import Service, Warehouse, connect
from tests.support.deployment import Deployment
from tests.support.outside import serving
from tests.support.plans import Team
from tests.support.query_plans import no_collection_scan

CONFIG = """
[mcp_servers]
warehouse = {{url = "{url}/mcp"}}
hasty = {{url = "{url}/mcp", timeout_seconds = 2}}
theirs = {{url = "{url}/mcp", tenants = ["another"]}}
gone = {{url = "http://127.0.0.1:{closed_port}/mcp"}}
"""


@pytest.fixture(scope="package")
def warehouse():
    made = Warehouse()
    with serving(lambda _: made.server.streamable_http_app()) as made.url:
        yield made


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="package")
def deployment(services, warehouse, authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("connections")
    (folder / "loopplan.toml").write_text(CONFIG.format(url=warehouse.url, closed_port=free_port()))
    env = {"LOOPPLAN_CONFIG": str(folder / "loopplan.toml"), "SSL_CERT_FILE": str(authority.file)}
    with closing(Deployment(services, folder, env)) as deployment, no_collection_scan(deployment):
        yield deployment.start()


@pytest.fixture
def service():
    made = Service()
    with serving(made.app):
        yield made


@pytest.fixture
def team(admin, service):
    """Its connection `erp` leads to the service, with no `auth`."""
    made = Team(admin)
    connect(made, service.url)
    return made


@pytest.fixture
def hold():
    """Stalls whatever waits for it until it is set, at the latest when the test ends."""
    event = threading.Event()
    yield event
    event.set()
