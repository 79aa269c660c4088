import re
from pathlib import Path

import pytest

import api.console
from api.console.rendering import translations
from tests.console.support import Visitor

CONSOLE = Path(api.console.__file__).parent


def test_every_text_is_translated_and_no_translation_is_left_over():
    templates = "".join(file.read_text("utf-8") for file in (CONSOLE / "templates").iterdir())
    texts, chinese = set(re.findall(r'\b_\("([^"]+)"', templates)), translations("zh-CN")
    assert texts - chinese.keys() == set()
    files = [file for package in ("api", "loopplan") for file in (CONSOLE.parents[1] / package).rglob("*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    assert [message for message in chinese.keys() - texts if f'"{message}"' not in source] == []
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
