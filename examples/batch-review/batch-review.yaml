apiVersion: loop.plan/v1
kind: PlanVersion
description: An agent screens each document of a batch, five at a time, and a person decides on the risky ones.
input:
  documents:
    type: array
    required: true
    items:
      type: object
      properties:
        title: {type: string, required: true}
        url: {type: string, required: true}
  screener: {type: agent, required: true}
  reviewer: {type: member, required: true}
  scope: {type: scope, required: true}
output:
  accepted: {type: array, required: true, items: {type: string}}
  refused: {type: array, required: true, items: {type: string}}
graph:
  entry: {nodeId: each}
  onFailure: failure
  nodes:
    - id: each
      type: fan_out
      fanOut: {items: {ref: plan.input.documents}, maxConcurrency: 5, join: all}
    - id: screen
      type: send_message
      input:
        title: {type: string, required: true}
        url: {type: string, required: true}
      sendMessage:
        scope: {ref: plan.input.scope}
        text: "Screen {{ input.title }} for legal risk: {{ input.url }}"
        completion: callback
        responder: {ref: plan.input.screener}
        workScope: {ref: plan.input.scope}
        callbackOutput:
          risk: {type: string, required: true, enum: [low, high]}
    - id: triage
      type: condition
      input:
        title: {type: string, required: true}
        risk: {type: string, required: true}
      condition:
        cases: [{port: harmless, when: "input.risk == 'low'"}]
    - id: review
      type: request_approval
      input:
        title: {type: string, required: true}
      requestApproval:
        assignee: "{{ plan.input.reviewer }}"
        summary: "Accept {{ input.title }}?"
    - id: all
      type: join
      input:
        title: {type: string, required: true}
        accepted: {type: boolean, required: true}
      join: {mode: all}
    - {id: done, type: end, end: {outcome: succeeded}}
    - {id: failure, type: end, end: {outcome: failed, code: review_failed}}
  edges:
    - id: next_document
      source: {nodeId: each, port: item}
      target: {nodeId: screen}
      bindings: {title: {ref: output.item.title}, url: {ref: output.item.url}}
    - id: screened
      source: {nodeId: screen, port: completed}
      target: {nodeId: triage}
      bindings: {title: {ref: input.title}, risk: {ref: output.risk}}
    # What the agent could not screen goes to the person, and the rest of the batch carries on.
    - id: unscreened
      source: {nodeId: screen, port: failed}
      target: {nodeId: review}
      bindings: {title: {ref: input.title}}
    - id: harmless
      source: {nodeId: triage, port: harmless}
      target: {nodeId: all}
      bindings: {title: {ref: input.title}, accepted: {value: true}}
    - id: risky
      source: {nodeId: triage, port: default}
      target: {nodeId: review}
      bindings: {title: {ref: input.title}}
    - id: accepted
      source: {nodeId: review, port: approved}
      target: {nodeId: all}
      bindings: {title: {ref: input.title}, accepted: {value: true}}
    - id: refused
      source: {nodeId: review, port: rejected}
      target: {nodeId: all}
      bindings: {title: {ref: input.title}, accepted: {value: false}}
    - id: finished
      source: {nodeId: all, port: completed}
      target: {nodeId: done}
      bindings:
        accepted: {expr: "output.results.filter(r, r.accepted).map(r, r.title)"}
        refused: {expr: "output.results.filter(r, !r.accepted).map(r, r.title)"}
