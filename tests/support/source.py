"""The product's source as syntax trees, for tests that compare it with the manual or the translations."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def modules():
    """Every node of each module's syntax tree, by the module's name."""
    files = (
        file for package in ("activities", "api", "loopplan", "workflows") for file in (ROOT / package).rglob("*.py")
    )
    return {
        ".".join(file.relative_to(ROOT).with_suffix("").parts): list(ast.walk(ast.parse(file.read_text("utf-8"))))
        for file in files
    }


def nodes(kind):
    return [node for found in modules().values() for node in found if isinstance(node, kind)]
