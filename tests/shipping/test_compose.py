"""docker-compose.yml, as far as it can be tried with no Docker engine."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pymongo
import pytest

from loopplan.cli.stack.daemon import MONGOD, Daemon, Executable, accepts, free_port
from loopplan.store import replica_set
from tests.support.deployment import User, loopplan
from tests.support.plans import Team, review

ROOT = Path(__file__).parents[2]
COMPOSE = Executable("docker-compose", "docker-compose >=2.24", "https://docs.docker.com/compose/install/")
SECRETS = ("LOOPPLAN_SECRET", "LOOPPLAN_ENCRYPTION_KEYS", "MONGO_PASSWORD", "POSTGRES_PASSWORD")


def configure(folder, names):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"{name}={secrets.token_hex(24)}\n" for name in names))
    command = [COMPOSE.find(), "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def composed(tmp_path_factory):
    done = configure(tmp_path_factory.mktemp("compose"), SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path, missing):
    done = configure(tmp_path, set(SECRETS) - {missing})
    assert done.returncode != 0 and missing in done.stderr


def test_images_are_pinned_ports_are_on_loopback_and_what_keeps_running_is_checked(composed):
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [service["image"] for service in composed.values() if "build" not in service]
    for image in images + re.findall(r"^FROM (\S+)", dockerfile, re.MULTILINE):
        assert re.search(r":\d+\.\d+", image)
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE)
    assert {port["host_ip"] for service in composed.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert all(("healthcheck" in service) == ("restart" in service) for service in composed.values())
    for database in ("mongodb", "postgresql"):
        assert "ports" not in composed[database] and composed[database]["volumes"][0]["type"] == "volume"


def test_the_settings_file_is_mounted_where_the_api_and_the_worker_look_for_it(composed):
    for service in (composed["api"], composed["worker"]):
        [mount] = service["volumes"]
        assert Path(mount["source"]).name == "loopplan.toml" and mount["read_only"]
        assert mount["target"] == service["environment"]["LOOPPLAN_CONFIG"]


def test_the_api_and_the_worker_have_the_same_encryption_keys(composed):
    api, worker = (composed[name]["environment"]["LOOPPLAN_ENCRYPTION_KEYS"] for name in ("api", "worker"))
    assert api == worker != composed["api"]["environment"]["LOOPPLAN_SECRET"]


def test_the_workers_metrics_are_published(composed):
    environment, [port] = composed["worker"]["environment"], composed["worker"]["ports"]
    assert (environment["LOOPPLAN_METRICS_HOST"], environment["LOOPPLAN_METRICS_PORT"]) == (
        "0.0.0.0",
        str(port["target"]),
    )


def test_mongodb_overrides_the_images_setting_that_new_kernels_refuse(composed):
    assert composed["mongodb"]["environment"]["GLIBC_TUNABLES"] == "glibc.pthread.rseq=1"


def test_its_commands_with_its_environment_take_a_run_to_its_end(composed, services, tmp_path, request):
    ports = {}
    for usual in ("8400", "9464", "27017"):
        ports[usual] = free_port(taken=ports.values())
    moved = {"temporal:7233": services.temporal_address, "@mongodb": "@127.0.0.1", "0.0.0.0": "127.0.0.1", "$$": "$"}
    moved |= {usual: str(port) for usual, port in ports.items()}
    # One that is not there yet, as `default` is not on a new server.
    moved["--namespace default"] = "--namespace composed"
    # A secret may hold the digits of a port.
    places = re.compile("|".join(rf"\b{old}\b" if old.isdigit() else re.escape(old) for old in moved))
    here = json.loads(places.sub(lambda found: moved[found[0]], json.dumps(composed)))

    # It stands in for the script of MongoDB's image, which picks the data folder and makes the first user.
    (tmp_path / "data").mkdir()
    script = tmp_path / "docker-entrypoint.sh"
    script.write_text(f'#!/bin/sh\nshift\nexec {MONGOD.find()} "$@" --nounixsocket --dbpath {tmp_path}/data\n')
    script.chmod(0o700)
    path = [tmp_path, Path(sys.executable).parent, services.temporal_binary.parent, os.environ["PATH"]]
    local = {
        "PATH": os.pathsep.join(map(str, path)),
        "TMPDIR": str(tmp_path),
        "LOOPPLAN_TEMPORAL_NAMESPACE": "composed",
    }

    def start(name):
        daemon = Daemon(name, tmp_path)
        daemon.start(here[name].get("entrypoint") or here[name]["command"], here[name]["environment"] | local)
        request.addfinalizer(lambda: daemon.stop(signal.SIGKILL))
        return daemon

    def healthy(name):
        check = here[name]["healthcheck"]["test"][1:]
        return subprocess.run(check, env=local, capture_output=True).returncode == 0

    mongodb, address = start("mongodb"), f"127.0.0.1:{ports['27017']}"
    assert start("temporal-namespace").process.wait(100) == 0
    mongodb.wait_until(lambda: accepts(ports["27017"]))
    with pymongo.MongoClient(address, directConnection=True) as client:
        client.admin.command("replSetInitiate", {"_id": "loopplan", "members": [{"_id": 0, "host": address}]})
        mongodb.wait_until(lambda: replica_set.is_primary(address))
        user, password = (here["mongodb"]["environment"][f"MONGO_INITDB_ROOT_{n}"] for n in ("USERNAME", "PASSWORD"))
        client.admin.command("createUser", user, pwd=password, roles=["root"])
        with pytest.raises(pymongo.errors.OperationFailure, match="authentication"):
            client.loopplan.runs.find_one()

    assert not healthy("api") and not healthy("worker")
    api, worker = start("api"), start("worker")
    created = loopplan("tenant", "create", "acme", env=here["api"]["environment"])
    assert created.returncode == 0, created.stderr
    api.wait_until(lambda: healthy("api"))
    worker.wait_until(lambda: healthy("worker"))
    team = Team(User(here["api"]["environment"]["LOOPPLAN_PUBLIC_URL"], created.stdout.strip()))
    run = team.start(review())
    team.approve(run)
    team.work(run)
    assert team.ended(run)["output"] == {"result": "fine"}
