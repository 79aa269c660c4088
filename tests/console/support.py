"""Two ways to visit the console: by HTTP with a cookie jar, and in Chromium."""

import html
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.approvals.support import steps
from tests.support.deployment import ok
from tests.support.plans import COUNT, TEXT, approval, edge, message, node, plan, ref, takes

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = """<img src=x onerror="alert(1)"></textarea></title><script>alert(2)</script>{{ 7*7 }}"""
_NO_CALLS_HOME = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Visitor(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, follow_redirects=True, timeout=60, verify=False, **options)

    def hidden(self, address):
        """The hidden fields of a page's forms."""
        found = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', self.get(address).text)
        return {name: html.unescape(value) for name, value in found}

    def sign_in(self, key, address="/sign-in"):
        return self.post("/sign-in", data=self.hidden(address) | {"key": key})

    def accept(self, link):
        """Open an invitation and press its button."""
        return self.post("/sign-in", data=self.hidden(link))

    def submit(self, address, /, **fields):
        return self.post(address, data={"csrf": self.hidden("/chat")["csrf"], **fields})

    def read(self, address, **options):
        response = self.get(address, **options)
        assert response.status_code == 200, text_of(response)
        return text_of(response)


def signed_in(user, **options):
    visitor = Visitor(user.url, **options)
    assert visitor.sign_in(user.key).status_code == 200
    return visitor


def invitation_for(admin, member):
    return ok(admin.post(f"/api/members/{member}/invitations"))["url"]


def invited(admin, member):
    visitor = Visitor(admin.url)
    assert visitor.accept(invitation_for(admin, member)).status_code == 200
    return visitor


def is_signed_in(visitor):
    return visitor.get("/chat").url.path == "/chat"


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def node_states(response):
    return {name: state for state, name in re.findall(r'class="node is-(\w+)[^"]*" data-node="([^"]+)"', response.text)}


def expense():
    """Ana is asked about a note and an amount."""
    given = {"note": ref("plan.input.note"), "cents": ref("plan.input.cents")}
    return plan(
        [
            takes(approval("approve", summary="Pay for {{ input.note }}?"), note=TEXT, cents=COUNT),
            message("tell"),
            node("refused", "end", {"outcome": "failed", "code": "refused"}),
        ],
        ["approve.approved > tell", "approve.rejected > refused", edge("tell.completed > done", paid=given["cents"])],
        entry=given,
        input={"note": TEXT, "cents": COUNT},
        output={"paid": COUNT},
    )


LINE = {
    "sku": "string",
    "item": "string",
    "quantity": "integer",
    "unitPrice": {"type": "number", "required": True, "description": "In euros, before tax"},
    "total": "number",
}


def order(**more):
    """A list of steps in which Ana is shown all of the input: the lines of an order, and any more fields."""
    fields = {"lines": {"type": "array", "required": True, "items": {"type": "object", "properties": LINE}}} | more
    ask = {"id": "approve", "requestApproval": {"assignee": "ana", "summary": "Place this order?"}}
    shown = {name: f"{{{{ input.{name} }}}}" for name in fields}
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "input": fields, "steps": [ask | {"with": shown}]}


def purchase(**config):
    """An approval with a form. The output is the form as it was decided."""
    form = {"cents": "integer", "note": "string?"}
    ask = {"summary": "Pay for a desk?", "form": form, "initial": {"cents": 12950, "note": "In oak"}}
    ask |= config if "candidates" in config else {"assignee": "ana"} | config
    return steps({"id": "approve", "requestApproval": ask}, {"return": {"form": "{{ steps.approve.form }}"}})


def two_branches():
    """Ana is asked in one branch, after a step that is skipped, and the other waits for a day."""
    asking = [
        {"if": "run.startedBy == 'ana'", "fail": "own_request"},
        {"requestApproval": {"assignee": "ana", "summary": "May we?"}, "on": {"rejected": [{"fail": "refused"}]}},
    ]
    return {
        "apiVersion": "loop.plan/v1",
        "kind": "PlanVersion",
        "steps": [{"parallel": {"ask": asking, "pause": [{"wait": "P1D"}]}, "join": "any"}, {"return": {}}],
    }


def lines(count):
    line = {"item": "Standing desk in oak, 160 by 80 cm", "quantity": 12, "unitPrice": 1249.5, "total": 14994}
    return [{"sku": f"DK-{1000 + number}"} | line for number in range(count)]


def long_plan(length):
    """Approvals and messages in turn. Every rejection leads to one end."""
    names = [f"step_{number}" for number in range(length)]
    nodes = [message(name) if number % 2 else approval(name) for number, name in enumerate(names)]
    onward = zip(names, [*names[1:], "done"], strict=True)
    edges = [f"{name}.{'completed' if number % 2 else 'approved'} > {to}" for number, (name, to) in enumerate(onward)]
    refusals = [f"{name}.rejected > refused" for name in names[::2]]
    return plan([*nodes, node("refused", "end", {"outcome": "failed", "code": "refused"})], edges + refusals)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "install Chromium, or name its program in CHROMIUM"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_NO_CALLS_HOME) as it,
    ):
        yield it
