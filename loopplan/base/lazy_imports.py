"""Imports that are too slow for start-up, and so for the event loop."""

import asyncio
import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# One thread: two that import the same packages can each be handed a half-made module.
_importer = ThreadPoolExecutor(1, "import")
_loaded: set[str] = set()


async def off_the_loop(do_imports: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_importer, do_imports)


async def preload(module: str) -> None:
    """After this, an `import` statement for the module costs nothing."""
    if module not in _loaded:
        await off_the_loop(lambda: importlib.import_module(module))
        _loaded.add(module)
