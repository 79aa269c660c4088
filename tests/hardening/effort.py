"""How much generated input a test gets. `make fuzz` asks for many times more, and for other examples each time."""

import os

from hypothesis import settings

_SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


def examples(count):
    return settings(max_examples=count * _SCALE, derandomize=_SCALE == 1, database=None)
