kind: PlanTest
plan: two-of-three.yaml
cases:
  - name: two approve, and the third is no longer asked
    input: {payment: invoice 7, first: ana, second: bo, third: cy}
    steps:
      first: {decision: approved, after: PT1H}
      third: {decision: approved, after: PT2H}
    expect:
      status: succeeded
      output: {approvedBy: [ana, cy]}
      steps: {second: fenced}
  - name: two reject
    input: {payment: invoice 7, first: ana, second: bo, third: cy}
    steps:
      first: {decision: rejected}
      second: {decision: rejected}
    expect: {status: failed, code: too_few_approvals}
  - name: the requester has no vote
    input: {payment: invoice 7, first: ana, second: bo, third: cy}
    startedBy: ana
    steps:
      first: {decision: approved}
      second: {decision: approved}
      third: {decision: approved}
    expect:
      status: succeeded
      output: {approvedBy: [bo, cy]}
      steps: {first: {port: failed}}
  - name: one person named twice counts once
    input: {payment: invoice 7, first: ana, second: ana, third: bo}
    steps:
      first: {decision: approved}
      second: {decision: approved}
      third: {decision: rejected, after: PT1H}
    expect: {status: failed, code: too_few_approvals}
  - name: one person named twice still needs only one other
    input: {payment: invoice 7, first: ana, second: ana, third: bo}
    steps:
      first: {decision: approved}
      second: {decision: approved}
      third: {decision: approved, after: PT1H}
    expect: {status: succeeded, output: {approvedBy: [ana, bo]}}
