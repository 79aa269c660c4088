kind: PlanTest
plan: refund.yaml
cases:
  - name: approved and paid
    input: {order: A-7, cents: 4900, reason: It arrived broken.}
    steps:
      assess: {output: {text: Refund it., recommendation: approve, rationale: Damaged goods.}}
      approve: {decision: approved, after: PT2H}
      pay: {output: {paymentId: pay-1}}
    expect: {status: succeeded, output: {refunded: true, paymentId: pay-1}}

  - name: the assessor's word alone pays nothing
    input: {order: A-7, cents: 4900, reason: It arrived broken.}
    steps:
      assess: {output: {text: Refund it., recommendation: approve, rationale: Damaged goods.}}
      approve: {decision: rejected, comment: Refunded in the shop already.}
    expect:
      status: succeeded
      output: {refunded: false}
      steps: {pay: never}

  - name: the payment fails
    input: {order: A-7, cents: 4900, reason: It arrived broken.}
    steps:
      assess: {output: {text: Refund it., recommendation: approve, rationale: Damaged goods.}}
      approve: {decision: approved}
      pay: {error: {code: refund.already_paid}}
    expect: {status: failed, code: refund_failed}

  - name: the assessor fails
    input: {order: A-7, cents: 4900, reason: It arrived broken.}
    steps:
      assess: {error: {code: model.failed}}
    expect: {status: failed, code: refund_failed, steps: {approve: never}}
