"""What is decided: forms and custom outcomes."""

import pytest
from starlette.responses import JSONResponse

from tests.approvals.support import asking
from tests.support.deployment import eventually, ok, refusal
from tests.support.outside import Receiver, serving
from tests.support.temporal import send_signal

FORM = {"form": {"amount": "number", "note": "string?"}, "initial": {"amount": "{{ 2000 * 2 }}"}}
SEND_BACK = {"on": {"send_back": [{"return": {"form": {"amount": 0, "note": "{{ steps.approve.comment }}"}}}]}}


@pytest.fixture
def run(office):
    return office.open(asking(assignee="ana", returns=["form"], outcomes=["send_back"], beside=SEND_BACK, **FORM))


def test_a_field_that_is_not_sent_keeps_its_initial_value(office, run):
    assert office.item(office.ana, run)["initial"] == {"amount": 4000}
    ok(office.decide(run, form={"note": "fine"}))
    assert office.output(run) == {"form": {"amount": 4000, "note": "fine"}}


@pytest.mark.parametrize("form", [{"amount": "3,000"}, {"amuont": 3000}, {"amount": None}])
def test_a_bad_form_is_refused_and_the_step_keeps_waiting(office, run, form):
    assert refusal(office.decide(run, form=form)) == (422, "approval.form_invalid")
    ok(office.decide(run, form={"amount": 3000}))
    assert office.output(run) == {"form": {"amount": 3000}}


def test_a_retry_with_another_form_conflicts(office, run):
    ok(office.decide(run, form={"amount": 1}))
    assert ok(office.decide(run, form={"amount": 1})) == {"outcome": "replayed"}
    assert refusal(office.decide(run, form={"amount": 2})) == (409, "step.conflict")


def test_a_rejection_needs_no_form(office):
    run = office.open(asking(assignee="ana", form={"amount": "number"}))
    assert refusal(office.decide(run)) == (422, "approval.form_invalid")
    ok(office.decide(run, decision="rejected"))
    assert office.ended(run)["error"]["code"] == "rejected"


def test_a_form_is_not_silently_dropped_by_an_approval_that_has_none(office):
    assert refusal(office.decide(office.open(asking(assignee="ana")), form={"a": 1})) == (422, "approval.form_invalid")


def test_an_outcome_is_a_decision_and_a_port(office, run):
    assert refusal(office.decide(run, decision="sendback")) == (422, "request.invalid")
    ok(office.decide(run, decision="send_back", comment="Too much"))
    assert office.output(run)["form"]["note"] == "Too much"


def test_an_outcome_with_no_handler_fails_the_run(office):
    run = office.open(asking(assignee="ana", outcomes=["send_back"]))
    ok(office.decide(run, decision="send_back"))
    assert office.ended(run)["error"]["code"] == "send_back"


def test_a_signal_carries_a_form_and_cannot_claim_a_credential(office, run, deployment):
    sent = {"stepId": "approve", "token": office.item(office.ana, run)["token"], "decision": "approved"}
    send_signal(deployment.services, run, "decide", sent | {"form": {"amount": "much"}})
    assert eventually(lambda: office.of_type(run, "signal.refused"))[0]["code"] == "approval.form_invalid"
    send_signal(deployment.services, run, "decide", sent | {"form": {"amount": 5}, "credential": 'mac{"type":"oidc"}'})
    assert office.output(run) == {"form": {"amount": 5}}
    assert office.of_type(run, "answer.applied")[0]["credential"]["type"] == "token"


def test_the_command_line_reads_a_field_by_its_type(office, run):
    refused = office.ana.cli("approve", run, "--form", "amount=3,000")
    assert refused.returncode == 1 and '"amount" is of type number' in refused.stderr
    assert office.ana.cli("approve", run, "-f", "amount=3000", "-f", "note=007").returncode == 0
    assert office.output(run) == {"form": {"amount": 3000, "note": "007"}}


PURCHASE_ORDER = """
apiVersion: loop.plan/v1
kind: PlanVersion
name: purchase-order
input: {item: string, amount: number}
steps:
  - id: manager
    requestApproval:
      managerOf: "{{ run.startedBy }}"
      summary: "Buy {{ input.item }} for {{ input.amount }}?"
      form: {amount: number}
      initial: {amount: "{{ input.amount }}"}
    remind: P1D
    escalate: {after: {businessDays: 3, calendar: office}, to: cfo}
  - id: finance
    if: steps.manager.form.amount >= 5000
    requestApproval:
      {candidates: {scope: finance}, summary: "Pay {{ steps.manager.form.amount }} for {{ input.item }}?"}
  - id: order
    httpRequest:
      connection: erp
      method: POST
      path: /purchase-orders
      json: {item: "{{ input.item }}", amount: "{{ steps.manager.form.amount }}"}
      output: {id: string}
  - return: {orderId: "{{ steps.order.body.id }}"}
"""


def test_a_purchase_is_routed_and_ordered_at_the_amount_that_the_manager_set(office):
    erp = Receiver()
    with serving(erp.app) as url:
        erp.hook("purchase-orders", JSONResponse({"id": "PO-1"}))
        ok(office.admin.put("/api/connections/erp", json={"baseUrl": url}))
        ok(office.admin.put("/api/calendars/office", json={"timezone": "Asia/Shanghai", "country": "CN"}))
        ok(office.admin.put("/api/plans/purchase-order", content=PURCHASE_ORDER))
        run = office.open(None, name="purchase-order", input={"item": "desks", "amount": 4000})
        ok(office.decide(run, "manager", form={"amount": 6000}))
        assert office.item(office.ben, run)["text"] == "Pay 6000 for desks?"
        ok(office.decide(run, "finance", by=office.ben))
        assert office.output(run) == {"orderId": "PO-1"}
    assert [one.json for one in erp.received["purchase-orders"]] == [{"item": "desks", "amount": 6000}]
