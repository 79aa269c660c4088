"""Finds the programs that the local stack runs, and installs them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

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
