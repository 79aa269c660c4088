# yaml-language-server: $schema=.plan.schema.json
apiVersion: loop.plan/v1
kind: PlanVersion
description: Someone approves an expense, and the finance channel hears of it.
input:
  what: string
  amount: number
steps:
  - id: approve
    requestApproval:
      assignee: admin
      summary: "Pay {{ input.amount }} for {{ input.what }}?"
    on:
      rejected:
        - fail: expense_rejected
  - id: tell
    sendMessage:
      scope: finance
      text: "{{ steps.approve.actor }} approved {{ input.amount }} for {{ input.what }}."
  - return:
      approvedBy: "{{ steps.approve.actor }}"
