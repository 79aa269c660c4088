apiVersion: loop.plan/v1
kind: PlanVersion
name: ship-order
description: Asks the warehouse to ship an order that has been paid for.
startableBy: []  # Nobody starts it by hand: only a payment does.
input: {order: string}
steps:
  # With no `retry`, a busy or unreachable warehouse is tried for about ten minutes.
  - id: ship
    httpRequest:
      connection: warehouse
      method: POST
      path: /shipments
      json: {order: "{{ input.order }}"}
      output: {tracking: string}
    on: {failed: [{fail: not_shipped}]}
  - return: {tracking: "{{ steps.ship.body.tracking }}"}
