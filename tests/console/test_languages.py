import ast
import re
from pathlib import Path

import jinja2
import pytest

import api.console
from api.console.pages import reasons, translations
from tests.console.support import Visitor, signed_in, text_of
from tests.support import source

CONSOLE = Path(api.console.__file__).parent


def texts_in_templates():
    trees = (jinja2.Environment().parse(file.read_text("utf-8")) for file in (CONSOLE / "templates").iterdir())
    calls = (
        call for tree in trees for call in tree.find_all(jinja2.nodes.Call) if getattr(call.node, "name", "") == "_"
    )
    return {call.args[0].value for call in calls if isinstance(call.args[0], jinja2.nodes.Const)}


def test_every_text_is_translated():
    assert texts_in_templates() - translations("zh-CN").keys() == set()


def test_no_translation_is_left_over():
    used = texts_in_templates() | {constant.value for constant in source.nodes(ast.Constant)}
    assert (translations("zh-CN").keys() | reasons("zh-CN").keys()) - used == set()


def test_a_translation_has_the_placeholders_of_its_text():
    for english, translated in translations("zh-CN").items():
        assert sorted(re.findall(r"{\w+}", english)) == sorted(re.findall(r"{\w+}", translated))


@pytest.mark.parametrize(
    ("header", "heading"),
    [
        ("zh-CN,zh;q=0.9,en;q=0.8", "登录 loopplan"),
        ("fr, en;q=0.5, zh-Hans;q=0.7", "登录 loopplan"),
        ("en-GB,zh;q=0.9", "Sign in to loopplan"),
        ("zh;q=0", "Sign in to loopplan"),
        (";;q=,", "Sign in to loopplan"),
    ],
)
def test_the_language_is_the_browsers(deployment, header, heading):
    assert heading in Visitor(deployment.url).read("/sign-in", headers={"Accept-Language": header})


def test_a_refusal_is_explained_in_the_browsers_language_and_still_names_its_cause(admin):
    chinese, page = signed_in(admin, headers={"Accept-Language": "zh"}), "/plans/<b>{message}"
    assert '找不到要打开的内容（there is no plan "<b>{message}"）' in text_of(chinese.get(page))
    assert 'here there is no plan "<b>{message}" not_found' in text_of(signed_in(admin).get(page))
