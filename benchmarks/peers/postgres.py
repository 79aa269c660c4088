"""A PostgreSQL server on loopback with its default, durable, settings."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

from loopplan.cli.stack.daemon import HOST, Daemon, Executable, free_port

POSTGRES = Executable("postgres", "postgresql", "https://www.postgresql.org/download/")


@contextmanager
def running_postgres(folder):
    programs, data, port = POSTGRES.find().resolve().parent, folder / "postgres", free_port()
    data.mkdir()
    unprivileged = []
    if os.geteuid() == 0:
        # PostgreSQL refuses to run as root.
        shutil.chown(data, "nobody")
        unprivileged = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    subprocess.run(
        [*unprivileged, programs / "initdb", "-D", data, "-U", "bench", "-A", "trust"], check=True, capture_output=True
    )
    server = Daemon("postgres", folder)
    server.url = f"postgresql://bench@{HOST}:{port}"
    server.start([*unprivileged, programs / "postgres", "-D", data, "-h", HOST, "-p", str(port), "-k", "", "-N", "200"])
    try:
        server.wait_until(lambda: "ready to accept connections" in server.log.read_text())
        yield server
    finally:
        server.stop(signal.SIGQUIT)
