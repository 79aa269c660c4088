apiVersion: loop.plan/v1
kind: PlanVersion
description: An approval with a reminder after two hours, handed to someone else after a day. For other plans to call.
input: {summary: string, approver: member, escalateTo: member, scope: scope}
output: {approved: boolean, decidedBy: member}
state: {rejectedBy: member?}
steps:
  - join: any
    parallel:
      person:
        - id: approve
          requestApproval:
            assignee: "{{ input.approver }}"
            summary: "{{ input.summary }}"
            exclude: ["{{ run.startedBy }}"]
          on:
            rejected: [{setVariable: {rejectedBy: "{{ steps.approve.actor }}"}}, {continue: true}]
            failed: [{continue: true}]
      clock:
        - {id: two_hours, wait: PT2H}
        - id: remind
          sendMessage:
            scope: "{{ input.scope }}"
            text: "Still waiting for {{ input.approver }}: {{ input.summary }}"
            mentions: ["{{ input.approver }}"]
          # A reminder that cannot be delivered is no reason to give up on the approval.
          on: {failed: [{continue: true}]}
        - {id: rest_of_day, wait: PT22H}
  - if: has(steps.approve)
    return: {approved: true, decidedBy: "{{ steps.approve.actor }}"}
  - if: has(state.rejectedBy)
    return: {approved: false, decidedBy: "{{ state.rejectedBy }}"}
  - if: "!has(steps.rest_of_day)"
    fail: approval_impossible
  - id: escalate
    requestApproval:
      assignee: "{{ input.escalateTo }}"
      summary: "{{ input.approver }} did not answer for a day: {{ input.summary }}"
      exclude: ["{{ run.startedBy }}"]
    on:
      rejected: [{return: {approved: false, decidedBy: "{{ steps.escalate.actor }}"}}]
  - return: {approved: true, decidedBy: "{{ steps.escalate.actor }}"}
