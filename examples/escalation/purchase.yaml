apiVersion: loop.plan/v1
kind: PlanVersion
description: A plan that calls chased-approval.
input:
  item: {type: string, required: true}
output:
  approvedBy: {type: member, required: true}
graph:
  entry:
    nodeId: sign_off
    input:
      summary: {expr: "'Buy ' + plan.input.item + '?'"}
      approver: {value: team-lead}
      escalateTo: {value: head-of-finance}
      scope: {value: purchasing}
  onFailure: failure
  nodes:
    # With no `input` of its own, the node takes the called plan's.
    - {id: sign_off, type: call_plan, callPlan: {plan: chased-approval}}
    - id: verdict
      type: condition
      input:
        approved: {type: boolean, required: true}
        by: {type: member, required: true}
      condition:
        cases: [{port: approved, when: input.approved}]
    - {id: bought, type: end, end: {outcome: succeeded}}
    - {id: refused, type: end, end: {outcome: failed, code: purchase_rejected}}
    - {id: failure, type: end, end: {outcome: failed, code: purchase_failed}}
  edges:
    - id: signed
      source: {nodeId: sign_off, port: completed}
      target: {nodeId: verdict}
      bindings: {approved: {ref: output.approved}, by: {ref: output.decidedBy}}
    - id: approved
      source: {nodeId: verdict, port: approved}
      target: {nodeId: bought}
      bindings: {approvedBy: {ref: input.by}}
    - {id: rejected, source: {nodeId: verdict, port: default}, target: {nodeId: refused}}
