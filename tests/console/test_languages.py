import re
from pathlib import Path

import pytest

import api.console
from api.console.pages import reasons, translations
from tests.console.support import Visitor, signed_in, text_of

CONSOLE = Path(api.console.__file__).parent


def test_every_text_is_translated_and_no_translation_is_left_over():
    templates = "".join(file.read_text("utf-8") for file in (CONSOLE / "templates").iterdir())
    texts, chinese = set(re.findall(r'\b_\("([^"]+)"', templates)), translations("zh-CN")
    assert texts - chinese.keys() == set()
    files = [file for package in ("api", "loopplan") for file in (CONSOLE.parents[1] / package).rglob("*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    assert [message for message in chinese.keys() - texts if f'"{message}"' not in source] == []
    assert [code for code in reasons("zh-CN") if f'"{code}"' not in source] == []
    for english, translated in chinese.items():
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
