apiVersion: loop.plan/v1
kind: PlanVersion
description: An approval with a reminder after two hours, handed to someone else after a day. For other plans to call.
input:
  summary: {type: string, required: true}
  approver: {type: member, required: true}
  escalateTo: {type: member, required: true}
  scope: {type: scope, required: true}
output:
  approved: {type: boolean, required: true}
  decidedBy: {type: member, required: true}
graph:
  entry: {nodeId: race}
  onFailure: failure
  nodes:
    - id: race
      type: parallel
      parallel: {branches: [person, clock], join: first}
    - id: approve
      type: request_approval
      requestApproval:
        assignee: "{{ plan.input.approver }}"
        summary: "{{ plan.input.summary }}"
        exclude: [{ref: run.startedBy}]
    - {id: two_hours, type: wait, wait: {until: {value: PT2H}}}
    - id: remind
      type: send_message
      sendMessage:
        scope: {ref: plan.input.scope}
        text: "Still waiting for {{ plan.input.approver }}: {{ plan.input.summary }}"
        mentions: [{ref: plan.input.approver}]
    - {id: rest_of_day, type: wait, wait: {until: {value: PT22H}}}
    - id: first
      type: join
      input:
        decided: {type: boolean, default: true}
        approved: {type: boolean, default: false}
        by: {type: member, default: ""}
      join: {mode: any}
    - id: in_time
      type: condition
      input:
        decided: {type: boolean, required: true}
        approved: {type: boolean, required: true}
        by: {type: member, required: true}
      condition:
        cases: [{port: decided, when: input.decided}]
    - id: escalate
      type: request_approval
      requestApproval:
        assignee: "{{ plan.input.escalateTo }}"
        summary: "{{ plan.input.approver }} did not answer for a day: {{ plan.input.summary }}"
        exclude: [{ref: run.startedBy}]
    - {id: done, type: end, end: {outcome: succeeded}}
    - {id: failure, type: end, end: {outcome: failed, code: approval_impossible}}
  edges:
    - {id: ask, source: {nodeId: race, port: person}, target: {nodeId: approve}}
    - id: approved
      source: {nodeId: approve, port: approved}
      target: {nodeId: first}
      bindings: {approved: {value: true}, by: {ref: output.actor}}
    - id: rejected
      source: {nodeId: approve, port: rejected}
      target: {nodeId: first}
      bindings: {by: {ref: output.actor}}
    - {id: start_clock, source: {nodeId: race, port: clock}, target: {nodeId: two_hours}}
    - {id: time_to_remind, source: {nodeId: two_hours, port: completed}, target: {nodeId: remind}}
    - {id: reminded, source: {nodeId: remind, port: completed}, target: {nodeId: rest_of_day}}
    # A reminder that cannot be delivered is no reason to give up on the approval.
    - {id: not_reminded, source: {nodeId: remind, port: failed}, target: {nodeId: rest_of_day}}
    - id: time_is_up
      source: {nodeId: rest_of_day, port: completed}
      target: {nodeId: first}
      bindings: {decided: {value: false}}
    - id: race_over
      source: {nodeId: first, port: completed}
      target: {nodeId: in_time}
      bindings:
        decided: {ref: output.first.decided}
        approved: {ref: output.first.approved}
        by: {ref: output.first.by}
    - id: decided
      source: {nodeId: in_time, port: decided}
      target: {nodeId: done}
      bindings: {approved: {ref: input.approved}, decidedBy: {ref: input.by}}
    - {id: undecided, source: {nodeId: in_time, port: default}, target: {nodeId: escalate}}
    - id: approved_above
      source: {nodeId: escalate, port: approved}
      target: {nodeId: done}
      bindings: {approved: {value: true}, decidedBy: {ref: output.actor}}
    - id: rejected_above
      source: {nodeId: escalate, port: rejected}
      target: {nodeId: done}
      bindings: {approved: {value: false}, decidedBy: {ref: output.actor}}
