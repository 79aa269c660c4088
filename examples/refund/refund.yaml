apiVersion: loop.plan/v1
kind: PlanVersion
name: refund
description: An agent assesses a refund, a person approves it, and an outside agent pays it.
# Nobody starts it by hand: only a request to the refund desk does.
startableBy: []
input:
  order: {type: string, required: true}
  cents: {type: integer, required: true}
  reason: {type: string, required: true}
# The customer sees the output, so the approver's comment stays out of it.
output:
  refunded: {type: boolean, required: true}
  paymentId: {type: string}
graph:
  entry:
    nodeId: assess
    port: in
    input:
      order: {ref: plan.input.order}
      cents: {ref: plan.input.cents}
      reason: {ref: plan.input.reason}
  onFailure: failed
  nodes:
    - id: assess
      type: run_agent
      input:
        order: {type: string, required: true}
        cents: {type: integer, required: true}
        reason: {type: string, required: true}
      runAgent:
        agent: {value: refund-assessor}
        output:
          recommendation: {type: string, required: true, enum: [approve, decline]}
          rationale: {type: string, required: true}
    - id: approve
      type: request_approval
      input:
        reason: {type: string, required: true}
        recommendation: {type: string, required: true}
        rationale: {type: string, required: true}
      requestApproval:
        assignee: refund approver
        exclude: [{ref: run.startedBy}]
        summary: >-
          Pay {{ run.startedBy }} back {{ plan.input.cents }} cents for order {{ plan.input.order }}?
          The assessor says {{ input.recommendation }}.
    - id: pay
      type: send_message
      input:
        order: {type: string, required: true}
        cents: {type: integer, required: true}
      sendMessage:
        scope: {value: payments}
        workScope: {value: payments}
        responder: {value: payer}
        text: "Refund {{ input.cents }} cents for order {{ input.order }}."
        completion: callback
        callbackOutput:
          paymentId: {type: string, required: true}
    - id: refunded
      type: end
      end:
        outcome: succeeded
        reply: {text: "Your refund for order {{ plan.input.order }} has been approved and paid."}
    - id: declined
      type: end
      end:
        outcome: succeeded
        reply: {status: declined, text: "We are sorry: we cannot refund order {{ plan.input.order }}."}
    - {id: failed, type: end, end: {outcome: failed, code: refund_failed}}
  edges:
    - id: assessed
      source: {nodeId: assess, port: completed}
      target: {nodeId: approve, port: in}
      bindings:
        reason: {ref: plan.input.reason}
        recommendation: {ref: output.recommendation}
        rationale: {ref: output.rationale}
    - id: approved
      source: {nodeId: approve, port: approved}
      target: {nodeId: pay, port: in}
      bindings:
        order: {ref: plan.input.order}
        cents: {ref: plan.input.cents}
    # A refusal is an answer for the customer, so the run succeeds, and nobody can redrive it.
    - id: rejected
      source: {nodeId: approve, port: rejected}
      target: {nodeId: declined, port: in}
      bindings:
        refunded: {value: false}
    - id: paid
      source: {nodeId: pay, port: completed}
      target: {nodeId: refunded, port: in}
      bindings:
        refunded: {value: true}
        paymentId: {ref: output.paymentId}
