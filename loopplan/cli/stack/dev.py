"""The whole product on one machine: the two servers, and an API and a worker in this process."""

import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from api.server import listen, serving
from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.cli.folders import write_private
from loopplan.cli.output import say
from loopplan.cli.stack.daemon import HOST, Daemon, watchdog
from loopplan.cli.stack.servers import running_services
from loopplan.services.container import Services
from loopplan.services.directory import invitations
from loopplan.services.directory.keys import create_tenant
from loopplan.services.startup import connect
from worker import working

TENANT = "dev"


@asynccontextmanager
async def dev_stack(
    folder: Path,
    port: int,
    *,
    host: str = HOST,
    services_only: bool = False,
    model_settings: Mapping[str, str] | None = None,
) -> AsyncIterator[tuple[Services, dict[str, Any]]]:
    """Yields once all is ready, with the contents of `connection.json`. Port 0 takes any free ports.

    Only the API listens on `host`. Temporal and MongoDB have no authentication, and stay on loopback.
    `model_settings` are those of a local model that has been started on the same folder.
    """
    async with AsyncExitStack() as stack:
        listener = None if services_only else stack.enter_context(_listen(host, port))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1] if listener else port}"
        servers = stack.enter_context(running_services(folder, usual_ports=port != 0, reserved=port))
        model = [Daemon("ollama", folder)] if model_settings else []
        await stack.enter_async_context(watchdog([servers.mongod, servers.temporal, *model]))
        env = servers.env() | {
            "LOOPPLAN_SECRET": os.environ.get("LOOPPLAN_SECRET") or _secret(folder / "secret"),
            "LOOPPLAN_ENCRYPTION_KEYS": os.environ.get("LOOPPLAN_ENCRYPTION_KEYS")
            or _secret(folder / "encryption-key"),
            "LOOPPLAN_PUBLIC_URL": os.environ.get("LOOPPLAN_PUBLIC_URL") or url,
            "LOOPPLAN_ALLOWED_NETWORKS": os.environ.get("LOOPPLAN_ALLOWED_NETWORKS") or "127.0.0.0/8,::1/128",
            **(model_settings or {}),
        }
        os.environ.update(env)
        services = await stack.enter_async_context(connect(Settings.load(), wait_for_temporal=True))
        connection = {
            "url": url,
            "apiKey": await _admin_key(services, folder),
            "temporalAddress": servers.temporal_address,
            "temporalUiUrl": servers.temporal_ui_url,
            "temporalBinary": str(servers.temporal_binary),
            "env": env,
        }
        if listener:
            # Sharing one Temporal client lets a new run go straight to this worker.
            await stack.enter_async_context(working(services))
            await stack.enter_async_context(serving(services, listener))
        write_private(folder / "connection.json", json.dumps(connection, indent=2))
        stack.callback((folder / "connection.json").unlink, missing_ok=True)
        yield services, connection


async def admin_link(services: Services, key: str) -> str:
    """An invitation for the key's holder. It is printed on a terminal, so it lasts only an hour."""
    admin = await services.callers.by_key(key)
    return (await invitations.invite(services, admin, admin.actor.id, timedelta(hours=1))).url


def _listen(host: str, port: int) -> socket.socket:
    if host in ("", "0", "0.0.0.0", "::"):
        message = f'--host "{host}" cannot be used in links: give the address at which other devices reach this machine'
        raise ApiError(422, "request.invalid", message)
    listener = listen(host, port)
    if not ip_address(listener.getsockname()[0]).is_loopback:
        say(f"The API listens on {host} without TLS. Use it only on a network that you trust.", error=True)
    return listener


def _secret(path: Path) -> str:
    if not path.exists():
        write_private(path, secrets.token_urlsafe(32))
    return path.read_text()


async def _admin_key(services: Services, folder: Path) -> str:
    path = folder / "admin-key"
    # The key may have been revoked since the last start, or its member removed.
    with suppress(FileNotFoundError, ApiError):
        (await services.callers.by_key(key := path.read_text())).require("admin")
        return key
    write_private(path, (await create_tenant(services.db, TENANT, or_new_key=True)).key)
    return path.read_text()
