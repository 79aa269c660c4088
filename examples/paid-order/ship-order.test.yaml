kind: PlanTest
plan: ship-order.yaml
cases:
  - name: the warehouse accepts the order
    input: {order: A-7}
    steps:
      ship: {output: {status: 201, body: {tracking: parcel-1}}}
    expect: {status: succeeded, output: {tracking: parcel-1}}

  - name: the warehouse refuses the order
    input: {order: A-7}
    steps:
      ship: {error: {code: http.status}}
    expect: {status: failed, code: not_shipped}
