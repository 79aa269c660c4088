kind: Member
id: customer
role: guest
---
kind: Member
id: ana
aliases: [refund approver]
---
kind: Scope
id: payments
members: [ana]
agents: [payer]
---
kind: Agent
id: payer
external: true
---
kind: Agent
id: refund-assessor
instructions: |
  You assess refund requests for a shop. Goods that arrived damaged, wrong or not at all are refunded. A change of
  mind is refunded within 30 days. Recommend approve or decline, and give the reason in one sentence. A person decides.
---
kind: Agent
id: refund-desk
name: Refund desk
instructions: |
  You take refund requests for a shop. Find out the order number, the amount and what went wrong. Never promise a
  refund: a person decides.
stateContract:
  input:
    path: /tasks/{taskId}/refunds/{requestId}
    schema:
      type: object
      required: [order, cents, reason]
      additionalProperties: false
      properties:
        # One spelling for each order, because the payer knows a repeated refund by it.
        order: {type: string, pattern: '^[A-Z0-9-]{1,32}(?![\s\S])', description: The order number in capitals}
        cents: {type: integer, minimum: 1, maximum: 1000000, description: The amount in cents}
        reason: {type: string, minLength: 1, maxLength: 2000}
  trigger:
    pattern: /tasks/*/refunds/*
  delivery:
    mode: plan
    plan: refund
    input:
      order: {ref: event.value.order}
      cents: {ref: event.value.cents}
      reason: {ref: event.value.reason}
