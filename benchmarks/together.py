"""The API and a worker in one process, as `loopplan dev` runs them and as every peer is run."""

import sys
from contextlib import asynccontextmanager

from api.server import listen, serving
from loopplan.base.process import run_until_stopped
from loopplan.base.settings import Settings
from loopplan.services.startup import connect
from worker import working


@asynccontextmanager
async def both():
    async with (
        connect(Settings.load(), wait_for_temporal=True) as platform,
        working(platform),
        serving(platform, listen("127.0.0.1", int(sys.argv[1]))),
    ):
        yield


if __name__ == "__main__":
    run_until_stopped(both)
