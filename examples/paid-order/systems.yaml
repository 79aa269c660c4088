kind: Connection
id: warehouse
baseUrl: http://127.0.0.1:8401
auth: {bearer: "${WAREHOUSE_TOKEN}"}
# The warehouse honours Idempotency-Key, so a POST whose response was lost is safe to send again.
idempotent: true
plans: [ship-order]
---
kind: Hook
id: payments
verify: stripe
secret: "${PAYMENTS_HOOK_SECRET}"
when: body.type == 'payment_intent.succeeded'
path: "/orders/{{ body.data.object.metadata.order }}/paid"
---
kind: Trigger
id: paid-orders
plan: ship-order
source: {state: /orders/*/paid}
# Two different events about one order must not ship it twice.
key: "ship:{{ event.value.data.object.metadata.order }}"
input:
  order: {ref: event.value.data.object.metadata.order}
