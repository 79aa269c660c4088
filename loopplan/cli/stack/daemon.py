"""The background programs of the local stack: finding or installing one, running it, and noticing when it dies."""

import asyncio
import ctypes
import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loopplan.base.errors import ApiError
from loopplan.cli.folders import cache_folder
from loopplan.cli.output import say


@dataclass(frozen=True)
class Executable:
    name: str
    package: str
    """A conda-forge match spec."""
    installer: str
    """Where its makers say how to install it."""

    def find(self) -> Path:
        setting = f"LOOPPLAN_{self.name.upper()}_BINARY"
        chosen = os.environ.get(setting)
        if found := shutil.which(chosen or self.name):
            return Path(found)
        if chosen:
            raise ApiError(500, "program.missing", f"{setting} is {chosen}, which is not a program")
        prefix = cache_folder() / self.name
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / "complete").exists():
                say(f"Installing {self.name} from conda-forge into {prefix}", error=True)
                try:
                    # On a thread of its own, because the caller may be inside an event loop.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(asyncio.run, _install(self.package, prefix)).result()
                except Exception as error:
                    way_out = f"Install it as {self.installer} describes, then put it on PATH or in {setting}."
                    raise ApiError(500, "program.missing", f"cannot install {self.name}: {error}\n{way_out}") from None
                (prefix / "complete").touch()
        return prefix / "bin" / self.name


async def _install(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


TEMPORAL = Executable("temporal", "temporalio-cli >=1.7,<2", "https://docs.temporal.io/cli")
MONGOD = Executable("mongod", "mongodb >=6,<8.1", "https://www.mongodb.com/docs/manual/installation/")


HOST = "127.0.0.1"
_PR_SET_PDEATHSIG = 1
# Below the ports that the system lends to outgoing connections, one of which could take ours before it is bound.
_SPARE_PORTS = range(10_000, 32_000)


def free_port(preferred: int = 0, taken: Collection[int] = ()) -> int:
    for port in (preferred, *(secrets.choice(_SPARE_PORTS) for _ in range(100))):
        if port and port not in taken:
            with suppress(OSError), socket.create_server((HOST, port)):
                return port
    raise ApiError(500, "port.taken", f"no free port was found on {HOST}")


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Daemon:
    """Logs to `NAME.log` in its folder, and notes its process in `NAME.pid` so that a leftover can be ended."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._note = folder / f"{name}.pid"

    def end_leftover(self) -> None:
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            pid, born = json.loads(self._note.read_text())
            leftover = psutil.Process(pid)
            # The id alone may belong to another program by now.
            if abs(leftover.create_time() - born) < 1:
                leftover.kill()
                while leftover.is_running() and leftover.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.02)

    def noted_process(self) -> psutil.Process:
        """The process that this program has just started under this name, through this object or through another."""
        return psutil.Process(json.loads(self._note.read_text())[0])

    def start(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C must not reach it before the worker has drained; yet it must not outlive the starting thread.
                start_new_session=True,
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
            )
        self._note.write_text(json.dumps([self.process.pid, psutil.Process(self.process.pid).create_time()]))

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if not self.running or time.monotonic() > deadline:
                raise self.failure("did not start")
            time.sleep(0.03)

    def failure(self, what_happened: str) -> ApiError:
        last_words = self.log.read_text(errors="replace")[-1500:]
        return ApiError(500, "program.failed", f"{self.name} {what_happened}. The end of {self.log}:\n{last_words}")

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)

    def stop(self, number: signal.Signals = signal.SIGTERM, seconds: float = 20) -> None:
        if self.process:
            self.send(number)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.process.kill()
            self.process.wait()
            self._note.unlink(missing_ok=True)


_LOOK_SECONDS = 0.25
_DRAIN_SECONDS = 3


@asynccontextmanager
async def watchdog(daemons: Sequence[Daemon]) -> AsyncIterator[None]:
    """Cancel the block if a program dies, and raise `program.failed` with the end of its log."""
    block = asyncio.current_task()
    assert block is not None

    # Nothing collects these children before the block ends, so one that has died stays as a zombie.
    processes = {daemon: daemon.noted_process() for daemon in daemons}

    def first_dead() -> Daemon | None:
        return next((daemon for daemon, one in processes.items() if one.status() == psutil.STATUS_ZOMBIE), None)

    async def watch() -> None:
        while not (dead := first_dead()):
            await asyncio.sleep(_LOOK_SECONDS)
        say(f"{dead.name} has stopped unexpectedly, so loopplan is stopping too.", error=True)
        # Work in flight may be waiting for the dead program, so each further cancellation cuts a drain short.
        while block.cancel():
            await asyncio.sleep(_DRAIN_SECONDS)

    watcher = asyncio.create_task(watch())
    try:
        yield
    except (Exception, asyncio.CancelledError):
        if dead := first_dead():
            raise dead.failure("stopped unexpectedly") from None
        raise
    finally:
        watcher.cancel()
