apiVersion: loop.plan/v1
kind: PlanVersion
description: An approval with a reminder every four hours, which someone else may decide after a day. For other plans to call.
input: {summary: string, approver: member, escalateTo: member}
steps:
  - id: approve
    requestApproval:
      assignee: "{{ input.approver }}"
      summary: "{{ input.summary }}"
      exclude: ["{{ run.startedBy }}"]
    remind: PT4H
    escalate: {after: P1D, to: "{{ input.escalateTo }}"}
    on:
      rejected: [{return: {approved: false, decidedBy: "{{ steps.approve.actor }}"}}]
  - return: {approved: true, decidedBy: "{{ steps.approve.actor }}"}
