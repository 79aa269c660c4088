apiVersion: loop.plan/v1
kind: PlanVersion
name: refund
description: An agent assesses a refund, a person approves it, and an outside agent pays it.
startableBy: []  # Nobody starts it by hand: only a request to the refund desk does.
visibleTo: {scopes: [payments]}  # Its starter is a guest, so without this only admins would read a run.
input: {order: string, cents: integer, reason: string}
# The customer sees the output, so the approver's comment stays out of it.
output: {refunded: boolean, paymentId: string?}
steps:
  - id: assess
    runAgent:
      agent: refund-assessor
      output:
        recommendation: {type: string, required: true, enum: [approve, decline]}
        rationale: string
    with: {order: "{{ input.order }}", cents: "{{ input.cents }}", reason: "{{ input.reason }}"}
    on: {failed: [{fail: refund_failed}]}
  - id: approve
    requestApproval:
      assignee: refund approver
      exclude: ["{{ run.startedBy }}"]
      summary: >-
        Pay {{ run.startedBy }} back {{ input.cents }} cents for order {{ input.order }}?
        The assessor says {{ steps.assess.recommendation }}.
    with:
      reason: "{{ input.reason }}"
      recommendation: "{{ steps.assess.recommendation }}"
      rationale: "{{ steps.assess.rationale }}"
    on:
      # A refusal is an answer for the customer, so the run succeeds, and nobody can redrive it.
      rejected:
        - return: {refunded: false}
          reply: {status: declined, text: "We are sorry: we cannot refund order {{ input.order }}."}
      failed: [{fail: refund_failed}]
  - id: pay
    sendMessage:
      scope: payments
      workScope: payments
      responder: payer
      text: "Refund {{ input.cents }} cents for order {{ input.order }}."
      completion: callback
      callbackOutput: {paymentId: string}
    with: {order: "{{ input.order }}", cents: "{{ input.cents }}"}
    on: {failed: [{fail: refund_failed}]}
  - return: {refunded: true, paymentId: "{{ steps.pay.paymentId }}"}
    reply: {text: "Your refund for order {{ input.order }} has been approved and paid."}
