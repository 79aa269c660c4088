import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopplan.model import paths

PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "**"]), min_size=1, max_size=3).map(lambda p: "/" + "/".join(p))
SMALL_PATHS = ["/" + "/".join(parts) for size in range(1, 7) for parts in itertools.product("ab", repeat=size)]


def by_regex(pattern, path):
    words = {"*": "/[^/]+", "**": "(/[^/]+)*"}
    return bool(re.fullmatch("".join(words.get(part, f"/{part}") for part in paths.segments(pattern)), path))


@given(PATTERNS)
def test_a_star_is_one_segment_and_two_are_any_number(pattern):
    assert [paths.matches(pattern, path) for path in SMALL_PATHS] == [by_regex(pattern, path) for path in SMALL_PATHS]


@given(PATTERNS, PATTERNS)
def test_two_patterns_overlap_when_some_path_matches_both(one, other):
    assert paths.overlap(one, other) == any(by_regex(one, path) and by_regex(other, path) for path in SMALL_PATHS)


def test_many_double_stars_do_not_backtrack():
    assert not paths.matches("/**/a" * 31 + "/b", "/a" * 64)


@pytest.mark.parametrize("pattern", ["/tasks/*x", "/tasks/***", "/tasks/{taskId}", "/tasks//x", "/tasks/../x", ""])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(ValueError):
        paths.check_pattern(pattern)


@pytest.mark.parametrize("value", ["a/b", "..", "", "*", "a\n"])
def test_a_value_in_a_template_stays_one_segment(value):
    with pytest.raises(ValueError):
        paths.fill("/tasks/{taskId}/x", {"taskId": value})


def test_a_template_binds_what_it_fills_and_expands_nothing_twice():
    values = {"taskId": "{requestId}", "requestId": "甲"}
    template = "/tasks/{taskId}/requests/{requestId}"
    assert paths.bind(template, paths.fill(template, values)) == values
    assert paths.bind(template, "/tasks/1/notes/2") == {}
