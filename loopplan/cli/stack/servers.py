"""A real Temporal dev server and a real one-node MongoDB replica set, on loopback, with their data in one folder."""

import fcntl
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from loopplan.base.errors import ApiError
from loopplan.cli.stack.daemon import HOST, MONGOD, TEMPORAL, Daemon, accepts, free_port
from loopplan.store import replica_set

_SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
_DYNAMIC_CONFIG = (
    # At the default poll rates, tasks queue for tens of milliseconds and timers fire up to a second late.
    "history.transferProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    'history.timerProcessorMaxTimeShift="10ms"',
    "system.enableEagerWorkflowStart=true",
    # Takes tasks from each tenant in turn, so that one tenant's backlog is not in front of the others.
    "matching.enableFairness=true",
)


class LocalServers:
    def __init__(self, folder: Path, *, usual_ports: bool, reserved: int = 0) -> None:
        self.folder = folder
        self.temporal_binary, self._mongod_binary = TEMPORAL.find(), MONGOD.find()
        self.temporal, self.mongod = Daemon("temporal", folder), Daemon("mongod", folder)
        self.temporal.end_leftover()
        self.mongod.end_leftover()
        ports = [reserved]
        for usual in (7233, 8233, 27717):
            ports.append(free_port(usual if usual_ports else 0, ports))
        _, self._temporal_port, self._ui_port, self._mongo_port = ports
        self.temporal_address = f"{HOST}:{self._temporal_port}"
        self.temporal_ui_url = f"http://{HOST}:{self._ui_port}"

    def mongo_uri(self, database: str = "loopplan") -> str:
        return f"mongodb://{HOST}:{self._mongo_port}/{database}?directConnection=true"

    def env(self) -> dict[str, str]:
        return {
            "LOOPPLAN_MONGO_URI": self.mongo_uri(),
            "LOOPPLAN_TEMPORAL_ADDRESS": self.temporal_address,
            "LOOPPLAN_TEMPORAL_UI_URL": self.temporal_ui_url,
        }

    def start(self) -> None:
        """Start whichever of the two is not running, and wait until both can be used."""
        if not self.mongod.running:
            self._start_mongod()
        if not self.temporal.running:
            self._start_temporal()
        self.mongod.wait_until(lambda: replica_set.is_primary(f"{HOST}:{self._mongo_port}"))
        self.temporal.wait_until(lambda: accepts(self._temporal_port) and accepts(self._ui_port))

    def stop(self) -> None:
        self.mongod.send(signal.SIGTERM)
        self.temporal.stop(seconds=5)
        self.mongod.stop()

    def _start_mongod(self) -> None:
        data = self.folder / "mongodb"
        data.mkdir(exist_ok=True)
        self.mongod.start(
            [
                *(self._mongod_binary, "--dbpath", data, "--replSet", replica_set.NAME, "--quiet"),
                *("--bind_ip", HOST, "--port", str(self._mongo_port), "--nounixsocket"),
                *("--wiredTigerCacheSizeGB", "1", "--oplogSize", "256"),
                *("--setParameter", "diagnosticDataCollectionEnabled=false"),
                # The default lingers 15 seconds for other nodes, of which there are none.
                *("--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"),
            ]
        )

    def _start_temporal(self) -> None:
        self.temporal.start(
            [
                *(self.temporal_binary, "server", "start-dev", "--db-filename", self.folder / "temporal.db"),
                *("--ip", HOST, "--port", str(self._temporal_port), "--ui-port", str(self._ui_port)),
                *("--log-level", "error"),
                *(word for pragma in _SQLITE_PRAGMAS for word in ("--sqlite-pragma", pragma)),
                *(word for value in _DYNAMIC_CONFIG for word in ("--dynamic-config-value", value)),
            ],
            {"TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        )


@contextmanager
def running_services(folder: Path, *, usual_ports: bool = False, reserved: int = 0) -> Iterator[LocalServers]:
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ApiError(409, "folder.in_use", f"another loopplan is already running on {folder}") from None
        except OSError as error:
            raise ApiError(500, "folder.unusable", f"cannot keep data in {folder}: {error.strerror}") from None
        (folder / "connection.json").unlink(missing_ok=True)
        services = LocalServers(folder, usual_ports=usual_ports, reserved=reserved)
        stack.callback(services.stop)
        services.start()
        yield services
