"""Real API and worker processes on a database and a task queue of their own, and clients for them."""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx
import pymongo

from loopplan.cli.stack.daemon import Daemon, accepts, free_port
from loopplan.services.directory.keys import create_tenant
from loopplan.store.schema import open_database

LOOPPLAN = Path(sys.executable).with_name("loopplan")


def eventually(read, seconds=30, every=0.05):
    """The first true result of `read`."""
    deadline = time.monotonic() + seconds
    while not (result := read()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(every)
    return result


def run_async(work):
    """Finish a coroutine, whether or not the test has an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def loopplan(*words, env=None, **options):
    """Run the command as a user would."""
    command = [LOOPPLAN, *map(str, words)]
    options = {"timeout": 180} | options
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, **options)


def ok(response):
    assert response.is_success, f"{response.status_code} {response.text[:2000]}"
    return response.json()


def refusal(response):
    return response.status_code, response.json().get("code")


class User(httpx.Client):
    """An HTTP client that holds one key."""

    def __init__(self, url, key):
        # Loopback needs no certificates, and loading them costs more than most tests.
        # With a limit on idle connections, httpx may close one that another thread has just taken.
        options = {"timeout": 90, "verify": False, "limits": httpx.Limits(max_keepalive_connections=None)}
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {key}"}, **options)
        self.url, self.key = url, key

    def cli(self, *words, **options):
        return loopplan(*words, env={"LOOPPLAN_URL": self.url, "LOOPPLAN_API_KEY": self.key}, **options)

    def member(self, name, /, **document):
        """As an admin: add a member and become them."""
        return self._add("member", name, document)

    def agent(self, name, **document):
        """As an admin: add an agent, an outside one unless the document says more, and become it."""
        return self._add("agent", name, document or {"external": True})

    def _add(self, kind, name, document):
        ok(self.put(f"/api/{kind}s/{name}", json=document))
        return User(self.url, ok(self.post("/api/keys", json={"actor": {"type": kind, "id": name}}))["key"])


class Deployment:
    def __init__(self, services, folder, env=None):
        self.services, self.folder = services, folder
        self.name = f"test_{secrets.token_hex(4)}"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = services.env() | {
            "LOOPPLAN_MONGO_URI": services.mongo_uri(self.name),
            "LOOPPLAN_TASK_QUEUE": self.name,
            "LOOPPLAN_SECRET": secrets.token_hex(16),
            "LOOPPLAN_ENCRYPTION_KEYS": secrets.token_hex(16),
            "LOOPPLAN_PUBLIC_URL": self.url,
            "LOOPPLAN_ALLOWED_NETWORKS": "127.0.0.0/8",
            **(env or {}),
        }
        self.mongo = pymongo.MongoClient(
            self.env["LOOPPLAN_MONGO_URI"], tz_aware=True, appname="tests"
        ).get_default_database()
        self.daemons = []

    def start(self):
        self.worker = self.start_worker(wait=False)
        self.api = self.start_api(self.port)
        self._await_worker(self.worker)
        return self

    def start_api(self, port=None, env=None):
        port = port or free_port()
        api = self._start("api", ["serve", "--port", str(port)], env)
        api.url = f"http://127.0.0.1:{port}"
        api.wait_until(lambda: accepts(port))
        return api

    def start_worker(self, env=None, wait=True):
        worker = self._start("worker", ["worker"], env)
        if wait:
            self._await_worker(worker)
        return worker

    def new_tenant(self):
        """The admin of a fresh tenant."""
        name = f"t{secrets.token_hex(4)}"

        async def create():
            async with open_database(self.env["LOOPPLAN_MONGO_URI"]) as db:
                return await create_tenant(db, name)

        admin = User(self.url, run_async(create()).key)
        admin.tenant = name
        return admin

    def call(self, operation):
        """For what no route shows: the result of `operation(services)`, on this deployment's database."""
        from loopplan.base.settings import Settings
        from loopplan.services.startup import connect

        async def work():
            async with connect(Settings.load(), wait_for_temporal=False) as services:
                return await operation(services)

        with mock.patch.dict(os.environ, self.env):
            return run_async(work())

    def logs(self):
        return "".join(daemon.log.read_text() for daemon in self.daemons)

    def close(self):
        for daemon in self.daemons:
            daemon.stop(signal.SIGKILL)
        self.mongo.client.close()

    def _start(self, role, words, env):
        return self.start_program(role, [LOOPPLAN, *words], env)

    def start_program(self, role, script, env=None):
        """Run a Python script with this deployment's settings."""
        daemon = Daemon(f"{self.name}-{role}-{len(self.daemons)}", self.folder)
        daemon.start([sys.executable, *script], self.env | (env or {}))
        self.daemons.append(daemon)
        return daemon

    def _await_worker(self, worker):
        worker.wait_until(lambda: "polling" in worker.log.read_text())
