"""What every type of node must provide. A new type fails here until it is complete."""

from importlib import import_module
from inspect import iscoroutinefunction
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import pytest
from pydantic.alias_generators import to_camel

from api.console.pages import translations
from loopplan.language.steps.base import Node
from loopplan.language.steps.registry import EFFECT_TYPES, NODE_TYPES
from workflows.kernel.flow import ENTER

ROOT = Path(__file__).parents[2]
every_type = pytest.mark.parametrize(("name", "node"), NODE_TYPES.items())


def modules_in(package):
    return {path.stem for path in (ROOT / package).glob("*.py")} - {"__init__"}


def test_every_module_belongs_to_a_registered_type():
    assert modules_in("loopplan/language/steps") == {*NODE_TYPES, "base", "registry"}
    assert modules_in("workflows/steps") == set(NODE_TYPES)
    assert modules_in("activities/steps") == set(EFFECT_TYPES)


@every_type
def test_a_type_is_written_under_its_own_name(name, node):
    assert get_args(node.model_fields["type"].annotation) == (name,)
    assert node.model_fields[name].is_required() and node.model_fields[name].alias == to_camel(name)


@every_type
def test_a_type_has_ports_checks_and_a_part_in_the_kernel(name, node):
    assert node.ports is not Node.ports and node.check is not Node.check
    assert name in ENTER or name == "join"


@every_type
def test_the_console_can_draw_and_name_a_type(name, node):
    symbols = ElementTree.parse(ROOT / "api/console/static/icons.svg").iter()
    assert node.icon in {symbol.get("id") for symbol in symbols}
    assert node.label in translations("zh-CN")


@every_type
def test_the_manual_describes_a_type(name, node):
    word = name if node.syntaxes else {"for_each": "forEach", "branches": "parallel"}.get(name, name)
    assert any(
        f"`{word}`" in (ROOT / "docs" / page).read_text() for page in ("plans.md", "control-flow.md", "steps.md")
    )


@pytest.mark.parametrize(("name", "node"), EFFECT_TYPES.items())
def test_an_effect_is_requested_from_the_activity_of_its_name(name, node):
    assert node.request.model_fields["kind"].default == name
    assert iscoroutinefunction(import_module(f"activities.steps.{name}").perform)
