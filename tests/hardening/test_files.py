"""Documents as people mistype them, and terminals as people have them."""

import pytest

from tests.support.deployment import loopplan


@pytest.fixture
def starter_test(tmp_path):
    assert loopplan("init", tmp_path).returncode == 0
    return tmp_path / "expense.test.yaml"


@pytest.mark.parametrize("kind", ["kind: Plantest", ""])
def test_a_plan_test_without_its_kind_is_not_passed_over(starter_test, kind):
    starter_test.with_name("other.yaml").write_text(starter_test.read_text().replace("kind: PlanTest", kind))
    done = loopplan("test", starter_test.parent)
    assert done.returncode == 1 and "other.yaml" in done.stdout + done.stderr


def test_any_text_can_be_printed_in_an_ascii_locale(starter_test):
    starter_test.write_text(starter_test.read_text().replace("name: rejected", "name: 驳回"))
    done = loopplan("test", starter_test, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (done.returncode, done.stderr) == (0, "")
