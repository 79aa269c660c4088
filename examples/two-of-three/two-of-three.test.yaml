kind: PlanTest
plan: two-of-three.yaml
cases:
  - name: two approve, and the third is no longer asked
    input: {payment: invoice 7, approvers: [ana, bo, cy]}
    steps:
      each.0.vote: {decision: approved, after: PT1H}
      each.2.vote: {decision: approved, after: PT2H}
    expect:
      status: succeeded
      output: {approvedBy: [ana, cy]}
      steps: {each.1.vote: fenced}
  - name: two reject
    input: {payment: invoice 7, approvers: [ana, bo, cy]}
    steps:
      vote: {decision: rejected}
    expect: {status: failed, code: too_few_approvals}
  - name: the requester has no vote
    input: {payment: invoice 7, approvers: [ana, bo, cy]}
    startedBy: ana
    steps:
      vote: {decision: approved}
    expect:
      status: succeeded
      output: {approvedBy: [bo, cy]}
      steps: {each.0.vote: {port: failed}}
  - name: one person named twice counts once
    input: {payment: invoice 7, approvers: [ana, ana, bo]}
    steps:
      vote: {decision: approved}
      each.2.vote: {decision: rejected, after: PT1H}
    expect: {status: failed, code: too_few_approvals}
