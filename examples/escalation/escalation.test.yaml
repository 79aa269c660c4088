kind: PlanTest
plan: chased-approval.yaml
cases:
  - name: approved within the hour, so nobody is reminded
    input: &request {summary: "Buy a desk?", approver: ana, escalateTo: bo, scope: purchasing}
    steps:
      approve: {decision: approved, after: PT1H}
    expect:
      output: {approved: true, decidedBy: ana}
      steps: {two_hours: fenced, remind: never}
  - name: reminded after two hours, then rejected
    input: *request
    steps:
      approve: {decision: rejected, after: PT5H}
    expect:
      output: {approved: false, decidedBy: ana}
      steps:
        remind: {at: PT2H, text: "Still waiting for ana: Buy a desk?"}
        escalate: never
  - name: escalated after a day, and the first approver is too late
    input: *request
    steps:
      approve: {decision: approved, after: PT25H}
      escalate: {decision: rejected, after: PT2H}
    expect:
      output: {approved: false, decidedBy: bo}
      steps: {approve: fenced, escalate: {at: PT26H}}
  - name: nobody approves their own request
    input: *request
    startedBy: ana
    expect: {status: failed, code: approval_impossible, steps: {escalate: never}}
  - name: silence approves nothing
    input: *request
    expect: {status: running, steps: {escalate: waiting}}
---
kind: PlanTest
plan: purchase.yaml
cases:
  - name: bought
    input: {item: a desk}
    steps:
      sign_off: {output: {approved: true, decidedBy: ana}}
    expect: {status: succeeded, output: {approvedBy: ana}}
  - name: refused
    input: {item: a yacht}
    steps:
      sign_off: {output: {approved: false, decidedBy: bo}}
    expect: {status: failed, code: purchase_rejected}
