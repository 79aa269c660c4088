"""The commands that talk to a server."""

import json
import shutil

from tests.cli.test_authoring import EXAMPLES, edit
from tests.support.deployment import loopplan, ok
from tests.support.plans import COUNT, TEXT, Team, approval, plan, review


def test_apply_checks_everything_before_it_sends_anything(admin, tmp_path):
    shutil.copytree(EXAMPLES / "release", tmp_path, dirs_exist_ok=True)
    edit(tmp_path / "facade.yaml", "[read-notes]", "[read-minds]")
    (tmp_path / "trigger.yaml").write_text("{kind: Trigger, id: t, plan: release, source: {state: /a/*}}\n")
    (tmp_path / "zed.yaml").write_text("{kind: Member, id: ana}\n")
    done = admin.cli("apply", tmp_path, "--json")
    assert done.returncode == 1
    assert [d["code"] for d in json.loads(done.stdout)["details"]] == [
        "ref.unknown",
        "binding.missing",
        "binding.missing",
        "graph.duplicate_id",
    ]
    assert [member["id"] for member in ok(admin.get("/api/members"))["items"]] == ["admin"]
    assert ok(admin.get("/api/plans"))["items"] == []


def test_apply_publishes_callees_first_and_shows_a_contracts_difference(admin, tmp_path):
    plans = [
        (EXAMPLES / "escalation" / f"{name}.yaml").read_text() + f"name: {name}\n"
        for name in ("purchase", "chased-approval")
    ]
    (tmp_path / "both.yaml").write_bytes(("\ufeff" + "---\n".join(plans)).replace("\n", "\r\n").encode())
    shutil.copy(EXAMPLES / "release" / "facade.yaml", tmp_path)
    first = admin.cli("apply", tmp_path).stdout
    assert "plan chased-approval: version 1\nplan purchase: version 1\nagent notes-reader\n  contract: create" in first
    edit(tmp_path / "facade.yaml", "/tasks/*/notes/*", "/tasks/*/notes/**")
    second = admin.cli("apply", tmp_path).stdout
    assert "plan purchase: version 1" in second
    assert 'trigger.pattern: "/tasks/*/notes/*" -> "/tasks/*/notes/**"' in second


def test_a_run_from_start_to_end_on_the_command_line(admin):
    team = Team(admin)
    team.publish(review(input={"order": TEXT, "count": COUNT}))
    run = admin.cli("run", "p", "-i", "order=007", "-i", "count=7").stdout.strip()
    assert team.read(run)["input"] == {"order": "007", "count": 7}
    assert json.loads(team.ana.cli("inbox", "--wait", 30, "--json").stdout)["items"][0]["runId"] == run
    assert "forbidden" in admin.cli("approve", run, "approve").stderr
    assert team.ana.cli("approve", run, "-m", "fine").stdout == "approve: applied\n"
    team.item(team.bot, run)
    assert team.bot.cli("callback", run, "--output", '{"result": "好"}').stdout == "ask: applied\n"
    team.ended(run)
    assert admin.cli("show", run).stdout.endswith('output:  {"result": "好"}\n')
    assert "run.finished" in admin.cli("cancel", run).stderr


def test_wait_follows_a_run_and_exits_with_its_outcome(admin):
    Team(admin).publish(plan([approval("approve", "nobody")], ["approve.approved > done", "approve.rejected > done"]))
    done = admin.cli("run", "p", "--wait", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "went_wrong")
    assert "approve -> failed approval.assignee_unresolved" in done.stderr


def test_users_text_cannot_drive_the_terminal_or_pass_for_a_command(admin):
    team = Team(admin)
    sly = approval("approve", summary="\x1b[2J[bold]x\n  $ rm -rf /\u202e")
    team.item(team.ana, team.start(plan([sly], ["approve.approved > done", "approve.rejected > done"])))
    assert "  | \\u001b[2J[bold]x\n  |   $ rm -rf /\\u202e\n" in team.ana.cli("inbox").stdout


def test_with_no_server_the_error_says_what_to_do(tmp_path):
    env = {"LOOPPLAN_DATA_DIR": str(tmp_path), "LOOPPLAN_URL": "", "LOOPPLAN_API_KEY": "", "LOOPPLAN_MONGO_URI": ""}
    assert "loopplan dev" in loopplan("runs", env=env).stderr
    assert "LOOPPLAN_MONGO_URI: Field required" in loopplan("serve", env=env).stderr
