apiVersion: loop.plan/v1
kind: PlanVersion
description: A person approves a release, an agent checks its notes, and it goes out after a cooling-off pause.
input:
  version: {type: string, required: true}
  notes: {type: string, required: true}
  checker: {type: agent, default: notes-checker}
  coolingOff: {type: duration, default: PT2S}
output:
  report: {type: string, required: true}
state:
  report: {type: string, default: ""}
graph:
  entry:
    nodeId: approve
    input:
      version: {ref: plan.input.version}
  onFailure: failure
  nodes:
    - id: approve
      type: request_approval
      input:
        version: {type: string, required: true}
      requestApproval:
        assignee: release-manager
        summary: "Release version {{ input.version }}?"
        exclude: [{ref: run.startedBy}]
    - id: check
      type: send_message
      input:
        notes: {type: string, required: true}
      sendMessage:
        scope: {value: releases}
        text: "Read the notes of version {{ plan.input.version }} and report on them in one sentence."
        completion: callback
        responder: {ref: plan.input.checker}
        workScope: {value: releases}
        callbackOutput:
          report: {type: string, required: true}
        retry: {maxAttempts: 3, backoff: PT5S}
    - id: keep
      type: set_variable
      input:
        report: {type: string, required: true}
      setVariable:
        assignments:
          - {state: report, value: {ref: input.report}}
    - id: cool_off
      type: wait
      wait:
        until: {ref: plan.input.coolingOff}
    - {id: released, type: end, end: {outcome: succeeded}}
    - {id: held_back, type: end, end: {outcome: failed, code: release_rejected}}
    - {id: failure, type: end, end: {outcome: failed, code: release_failed}}
  edges:
    - id: approved
      source: {nodeId: approve, port: approved}
      target: {nodeId: check}
      bindings:
        notes: {ref: plan.input.notes}
    - {id: rejected, source: {nodeId: approve, port: rejected}, target: {nodeId: held_back}}
    - id: checked
      source: {nodeId: check, port: completed}
      target: {nodeId: keep}
      bindings:
        report: {ref: output.report}
    - {id: kept, source: {nodeId: keep, port: completed}, target: {nodeId: cool_off}}
    - id: cooled
      source: {nodeId: cool_off, port: completed}
      target: {nodeId: released}
      bindings:
        report: {ref: state.report}
