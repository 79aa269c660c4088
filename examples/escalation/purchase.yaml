apiVersion: loop.plan/v1
kind: PlanVersion
description: A plan that calls chased-approval.
input: {item: string}
steps:
  - id: sign_off
    callPlan: {plan: chased-approval}
    with:
      summary: "Buy {{ input.item }}?"
      approver: team-lead
      escalateTo: head-of-finance
  - if: "!steps.sign_off.approved"
    fail: purchase_rejected
  - return: {approvedBy: "{{ steps.sign_off.decidedBy }}"}
