"""The short cuts in the YAML parser change no event, position or error."""

import random
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from loopplan.language import yaml_events

SAMPLES = [path.read_text()[:700] for path in sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))]
PIECES = re.findall(r"\S+", "a b.c 1 - -x 名 : :a , [ ] { } ? # | > ' \" &a *a !!str --- ...")
PIECES += [": ", ":\n", "- ", " ", " ", "\n", "\n", "\n  ", "\n    ", "\t", "\r\n", "\ufeff"]
PIECES += ["%YAML 1.1\n---\n", "k" * 1030]


def events_of(stream):
    found = []
    try:
        for event in stream:
            told = [getattr(event, name, None) for name in ("value", "style", "tag", "anchor")]
            found.append((type(event), event.start_mark.line, event.start_mark.column, told))
    except Exception as error:
        mark = getattr(error, "problem_mark", None)
        found.append((type(error), getattr(error, "problem", None), mark and (mark.line, mark.column)))
    return found


def text_of(seed):
    dice = random.Random(seed)
    if seed % 10:
        return "".join(dice.choices(PIECES, k=dice.randint(1, 14)))
    text = dice.choice(SAMPLES)
    at = dice.randrange(len(text))
    return text[:at] + dice.choice(PIECES) + text[at + dice.randrange(3) :]


@pytest.mark.filterwarnings("ignore")
def test_the_events_are_those_of_the_library():
    for text in map(text_of, range(2000)):
        assert events_of(yaml_events.parse(text)) == events_of(YAML(typ="base", pure=True).parse(text)), repr(text)
