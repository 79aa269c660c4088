"""The whole product on one machine: the two services, and an API and a worker in this process."""

import json
import os
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from api.server import listen, serving
from cli.folders import write_private
from cli.stack.daemon import HOST, Daemon
from cli.stack.services import running_services
from cli.stack.watchdog import watchdog
from loopplan.directory.keys import create_tenant
from loopplan.platform import Platform, connect
from loopplan.settings import Settings
from worker import working

TENANT = "dev"


@asynccontextmanager
async def dev_stack(
    folder: Path, port: int, *, services_only: bool = False, model_settings: Mapping[str, str] | None = None
) -> AsyncIterator[tuple[Platform, dict[str, Any]]]:
    """Yields once all is ready, with the contents of `connection.json`. Port 0 takes any free ports.

    `model_settings` are those of a local model that has been started on the same folder.
    """
    async with AsyncExitStack() as stack:
        listener = None if services_only else stack.enter_context(listen(HOST, port))
        url = f"http://{HOST}:{listener.getsockname()[1] if listener else port}"
        services = stack.enter_context(running_services(folder, usual_ports=port != 0, reserved=port))
        model = [Daemon("ollama", folder)] if model_settings else []
        await stack.enter_async_context(watchdog([services.mongod, services.temporal, *model]))
        env = services.env() | {
            "LOOPPLAN_SECRET": os.environ.get("LOOPPLAN_SECRET") or _secret(folder),
            "LOOPPLAN_PUBLIC_URL": os.environ.get("LOOPPLAN_PUBLIC_URL") or url,
            "LOOPPLAN_ALLOWED_NETWORKS": os.environ.get("LOOPPLAN_ALLOWED_NETWORKS") or "127.0.0.0/8,::1/128",
            **(model_settings or {}),
        }
        os.environ.update(env)
        platform = await stack.enter_async_context(connect(Settings.load(), wait_for_temporal=True))
        connection = {
            "url": url,
            "apiKey": await _admin_key(platform, folder),
            "temporalAddress": services.temporal_address,
            "temporalUiUrl": services.temporal_ui_url,
            "temporalBinary": str(services.temporal_binary),
            "env": env,
        }
        if listener:
            # Sharing one Temporal client lets a new run go straight to this worker.
            await stack.enter_async_context(working(platform))
            await stack.enter_async_context(serving(platform, listener))
        write_private(folder / "connection.json", json.dumps(connection, indent=2))
        stack.callback((folder / "connection.json").unlink, missing_ok=True)
        yield platform, connection


def _secret(folder: Path) -> str:
    path = folder / "secret"
    if not path.exists():
        write_private(path, secrets.token_urlsafe(32))
    return path.read_text()


async def _admin_key(platform: Platform, folder: Path) -> str:
    path = folder / "admin-key"
    if not path.exists():
        write_private(path, (await create_tenant(platform.db, TENANT, or_new_key=True)).key)
    return path.read_text()
