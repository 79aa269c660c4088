import ast
import importlib
import re
import tomllib
from pathlib import Path

from loopplan.base.settings import Section
from loopplan.store.retention import RetentionSettings
from tests.support import source

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/settings.md").read_text()
DEFAULTS = dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", PAGE, re.MULTILINE))


def below(kind):
    return [found for child in kind.__subclasses__() for found in (child, *below(child))]


def fields():
    for name, found in source.modules().items():
        bases = (ast.unparse(base) for node in found if isinstance(node, ast.ClassDef) for base in node.bases)
        if "Section" in bases:
            importlib.import_module(name)
    return {
        (section.model_config["env_prefix"] + (field.validation_alias or name)).upper(): field
        for section in below(Section)
        for name, field in section.model_fields.items()
    }


def test_the_page_has_every_setting_and_no_other():
    names = (call.args[0] for call in source.nodes(ast.Call) if ast.unparse(call.func) == "os.environ.get")
    read_directly = {name.value for name in names if getattr(name, "value", "").startswith("LOOPPLAN_")}
    assert DEFAULTS.keys() == fields().keys() | read_directly


def test_the_defaults_on_the_page_are_the_real_ones():
    plain = {name: field.default for name, field in fields().items() if isinstance(field.default, str | int | float)}
    assert {name: DEFAULTS[name] for name in plain} == {name: f"`{str(v).lower()}`" for name, v in plain.items()}


def test_the_example_file_is_read(tmp_path, monkeypatch):
    [example] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "loopplan.toml").write_text(example)
    monkeypatch.chdir(tmp_path)
    assert {f"LOOPPLAN_{key.upper()}" for key in tomllib.loads(example)} <= fields().keys()
    assert RetentionSettings.load().run_retention_days == 400
