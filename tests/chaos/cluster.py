"""The processes that faults are dealt to. Only those that were started here are ever signalled."""

import signal
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from loopplan.cli.stack import servers as stack
from loopplan.cli.stack.daemon import accepts, free_port
from tests.support.deployment import Deployment

WORKERS, APIS, SERVICES = ("worker 1", "worker 2"), ("API 1", "API 2"), ("Temporal", "MongoDB")
# Temporal's own threshold is thousands of events, which no run of the load would reach.
_CONTINUE_EARLY = "limit.historyCount.suggestContinueAsNew=30"
_SETTINGS = {"AGENT_DIALOGUE_MAX_SESSIONS_PER_TENANT": "100000"}


class Program:
    """An API, which has a port, or a worker."""

    def __init__(self, deployment, launcher, port=None):
        self._deployment, self._port = deployment, port
        self._words = [launcher, "serve", "--port", str(port)] if port else [launcher, "worker"]
        self.start()

    def start(self):
        self.daemon = self._deployment.start_program(self._words[1], self._words)

    def ready(self):
        return accepts(self._port) if self._port else "polling" in self.daemon.log.read_text(errors="replace")


class Service:
    def __init__(self, services, daemon):
        self._services, self.daemon = services, daemon

    def start(self):
        # Starting either waits until both can be used.
        for daemon in (self._services.mongod, self._services.temporal):
            daemon.send(signal.SIGCONT)
        self._services.start()

    def ready(self):
        return True


class Cluster:
    def __init__(self, services, deployment, launcher):
        ports = [deployment.port, free_port(0, [deployment.port])]
        self.deployment, self.temporal_address = deployment, services.temporal_address
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.members = {
            **{name: Program(deployment, launcher, port) for name, port in zip(APIS, ports, strict=True)},
            **{name: Program(deployment, launcher) for name in WORKERS},
            "Temporal": Service(services, services.temporal),
            "MongoDB": Service(services, services.mongod),
        }

    def wait_until_ready(self):
        for member in self.members.values():
            member.daemon.wait_until(member.ready)


@contextmanager
def running_cluster(folder, launcher, env):
    with ExitStack() as closing:
        closing.enter_context(patch.object(stack, "_DYNAMIC_CONFIG", (*stack._DYNAMIC_CONFIG, _CONTINUE_EARLY)))
        services = closing.enter_context(stack.running_services(folder / "services"))
        for daemon in (services.temporal, services.mongod):
            closing.callback(daemon.stop, signal.SIGKILL)
        deployment = Deployment(services, folder, env | _SETTINGS)
        closing.callback(deployment.close)
        cluster = Cluster(services, deployment, launcher)
        cluster.wait_until_ready()
        yield cluster
