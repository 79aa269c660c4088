import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SHIPPED = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]


def name_of(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported_by(path):
    for found in ast.walk(ast.parse(path.read_text())):
        if isinstance(found, ast.Import):
            yield from (alias.name for alias in found.names)
        elif isinstance(found, ast.ImportFrom):
            yield found.module


def test_what_the_product_imports_is_what_it_declares():
    paths = [path for name in SHIPPED for path in [*ROOT.glob(f"{name}/**/*.py"), *ROOT.glob(name)] if path.is_file()]
    modules = {module.partition(".")[0] for path in paths for module in imported_by(path)}
    outside = modules - sys.stdlib_module_names - {Path(name).stem for name in SHIPPED}
    declared, providers = set(map(name_of, PROJECT["project"]["dependencies"])), packages_distributions()
    assert {module for module in outside if declared.isdisjoint(map(name_of, providers[module]))} == set()


def test_the_client_imports_only_what_it_declares():
    client = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
    paths = ROOT.glob("client/loopplan_client/**/*.py")
    modules = {module.partition(".")[0] for path in paths for module in imported_by(path)}
    outside = modules - sys.stdlib_module_names - {"loopplan_client"}
    assert outside == set(map(name_of, client["dependencies"])) == {"httpx", "pydantic"}


def test_the_client_has_the_version_and_the_requirements_of_the_application():
    client = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
    assert client["version"] == PROJECT["project"]["version"]
    assert set(client["dependencies"]) <= set(PROJECT["project"]["dependencies"])


def test_every_dependency_is_pinned_by_name_and_version_alone():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    groups = [PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"].values()]
    assert {name_of(wanted) for group in groups for wanted in group} <= set(map(name_of, pins))
