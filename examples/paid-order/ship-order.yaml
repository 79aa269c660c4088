apiVersion: loop.plan/v1
kind: PlanVersion
name: ship-order
description: Asks the warehouse to ship an order that has been paid for.
# Nobody starts it by hand: only a payment does.
startableBy: []
input:
  order: {type: string, required: true}
output:
  tracking: {type: string, required: true}
graph:
  entry: {nodeId: ship}
  onFailure: not_shipped
  nodes:
    # With no `retry`, a busy or unreachable warehouse is tried for about ten minutes.
    - id: ship
      type: http_request
      httpRequest:
        connection: warehouse
        method: POST
        path: /shipments
        json: {expr: "{'order': plan.input.order}"}
        output:
          tracking: {type: string, required: true}
    - {id: shipped, type: end, end: {outcome: succeeded}}
    - {id: not_shipped, type: end, end: {outcome: failed, code: not_shipped}}
  edges:
    - id: accepted
      source: {nodeId: ship, port: completed}
      target: {nodeId: shipped}
      bindings:
        tracking: {ref: output.body.tracking}
