apiVersion: loop.plan/v1
kind: PlanVersion
description: A payment needs two different approvers, and its requester is never one of them.
input:
  payment: {type: string, required: true}
  approvers: {type: array, required: true, items: {type: member}}
output:
  approvedBy: {type: array, required: true, items: {type: member}}
graph:
  entry: {nodeId: each}
  onFailure: refused
  nodes:
    - id: each
      type: fan_out
      fanOut: {items: {ref: plan.input.approvers}, join: enough}
    - id: vote
      type: request_approval
      input:
        approver: {type: member, required: true}
      requestApproval:
        assignee: "{{ input.approver }}"
        summary: "{{ run.startedBy }} asks to pay: {{ plan.input.payment }}"
        exclude: [{ref: run.startedBy}]
    - id: enough
      type: join
      input:
        voter: {type: member, required: true}
      # `voter` is the member who decided, so an alias or a repeated name cannot give anyone a second vote.
      join: {mode: count, count: 2, distinctBy: voter}
    - {id: approved, type: end, end: {outcome: succeeded}}
    - {id: refused, type: end, end: {outcome: failed, code: too_few_approvals}}
  edges:
    - id: ask
      source: {nodeId: each, port: item}
      target: {nodeId: vote}
      bindings:
        approver: {ref: output.item}
    - id: for
      source: {nodeId: vote, port: approved}
      target: {nodeId: enough}
      bindings:
        voter: {ref: output.actor}
    - {id: against, source: {nodeId: vote, port: rejected}, target: {nodeId: enough, port: fail}}
    # The requester, or someone who is off duty, is one vote fewer and no more than that.
    - {id: no_vote, source: {nodeId: vote, port: failed}, target: {nodeId: enough, port: fail}}
    - id: carried
      source: {nodeId: enough, port: completed}
      target: {nodeId: approved}
      bindings:
        approvedBy: {expr: "output.results.map(result, result.voter).distinct()"}
