# yaml-language-server: $schema=.plan.schema.json
apiVersion: loop.plan/v1
kind: PlanVersion
description: Someone approves an expense, and the finance channel hears of it.
input:
  what: {type: string, required: true}
  amount: {type: number, required: true}
output:
  approvedBy: {type: member, required: true}
graph:
  entry:
    nodeId: approve
    input:
      what: {ref: plan.input.what}
      amount: {ref: plan.input.amount}
  onFailure: failure
  nodes:
    - id: approve
      type: request_approval
      input:
        what: {type: string, required: true}
        amount: {type: number, required: true}
      requestApproval:
        assignee: admin
        summary: "Pay {{ input.amount }} for {{ input.what }}?"
    - id: tell
      type: send_message
      input:
        approver: {type: member, required: true}
      sendMessage:
        scope: {value: finance}
        text: "{{ input.approver }} approved {{ plan.input.amount }} for {{ plan.input.what }}."
        completion: sent
    - {id: done, type: end, end: {outcome: succeeded}}
    - {id: refused, type: end, end: {outcome: failed, code: expense_rejected}}
    - {id: failure, type: end, end: {outcome: failed, code: expense_failed}}
  edges:
    - id: approved
      source: {nodeId: approve, port: approved}
      target: {nodeId: tell}
      bindings:
        approver: {ref: output.actor}
    - id: rejected
      source: {nodeId: approve, port: rejected}
      target: {nodeId: refused}
    - id: told
      source: {nodeId: tell, port: completed}
      target: {nodeId: done}
      bindings:
        approvedBy: {ref: input.approver}
