apiVersion: loop.plan/v1
kind: PlanVersion
description: An agent drafts and a person reviews, for up to three rounds. Each comment goes back to the agent.
input:
  brief: {type: string, required: true}
  writer: {type: agent, required: true}
  editor: {type: member, required: true}
  scope: {type: scope, required: true}
output:
  text: {type: string, required: true}
graph:
  entry: {nodeId: round}
  onFailure: failure
  nodes:
    - id: round
      type: loop
      input:
        previous: {type: string, default: ""}
        comment: {type: string, default: ""}
      loop: {maxIterations: 3}
    - id: draft
      type: send_message
      input:
        previous: {type: string, required: true}
        comment: {type: string, required: true}
      sendMessage:
        scope: {ref: plan.input.scope}
        text: "Write: {{ plan.input.brief }}. If there is a previous draft, revise it as the comment asks."
        completion: callback
        responder: {ref: plan.input.writer}
        workScope: {ref: plan.input.scope}
        callbackOutput:
          text: {type: string, required: true}
    - id: review
      type: request_approval
      input:
        text: {type: string, required: true}
      requestApproval:
        assignee: "{{ plan.input.editor }}"
        summary: Publish this draft? Reject it with a comment to have it revised.
    - {id: published, type: end, end: {outcome: succeeded}}
    - {id: given_up, type: end, end: {outcome: failed, code: never_approved}}
    - {id: failure, type: end, end: {outcome: failed, code: revision_failed}}
  edges:
    - id: write
      source: {nodeId: round, port: body}
      target: {nodeId: draft}
      bindings: {previous: {ref: input.previous}, comment: {ref: input.comment}}
    - id: drafted
      source: {nodeId: draft, port: completed}
      target: {nodeId: review}
      bindings: {text: {ref: output.text}}
    - id: once_more
      source: {nodeId: review, port: rejected}
      target: {nodeId: round, port: next}
      bindings: {previous: {ref: input.text}, comment: {ref: output.comment}}
    # An edge to a node outside the body leaves the loop.
    - id: approved
      source: {nodeId: review, port: approved}
      target: {nodeId: published}
      bindings: {text: {ref: input.text}}
    - {id: out_of_rounds, source: {nodeId: round, port: exhausted}, target: {nodeId: given_up}}
