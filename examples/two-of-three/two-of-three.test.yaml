kind: PlanTest
plan: two-of-three.yaml
cases:
  - name: two approve
    input: &request {payment: invoice 7, approvers: [ana, bo, cy]}
    steps:
      vote: {decision: approved, by: [cy, ana]}
    expect: {status: succeeded, output: {approvedBy: [cy, ana]}}
  - name: one is not enough
    input: *request
    steps:
      vote: {decision: approved, by: bo}
    expect: {status: running}
  - name: one rejection rejects
    input: *request
    steps:
      vote: {decision: rejected, by: bo}
    expect: {status: failed, code: rejected}
  - name: the requester has no vote
    input: *request
    startedBy: ana
    expect: {steps: {vote: {asked: [bo, cy]}}}
  - name: one person named twice is still one
    input: {payment: invoice 7, approvers: [ana, ana]}
    expect: {status: failed, code: approval.assignee_unresolved}
