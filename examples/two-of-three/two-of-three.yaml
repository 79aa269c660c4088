apiVersion: loop.plan/v1
kind: PlanVersion
description: A payment needs two different approvers, and its requester is never one of them.
input: {payment: string, approvers: [member]}
steps:
  - id: vote
    requestApproval:
      candidates: {members: "{{ input.approvers }}"}
      quorum: 2
      summary: "{{ run.startedBy }} asks to pay: {{ input.payment }}"
  - return: {approvedBy: "{{ steps.vote.actors }}"}
