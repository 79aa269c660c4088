kind: PlanTest
plan: chased-approval.yaml
cases:
  - name: approved within the hour, so nobody is reminded
    input: &request {summary: "Buy a desk?", approver: ana, escalateTo: bo}
    steps:
      approve: {decision: approved, after: PT1H}
    expect:
      output: {approved: true, decidedBy: ana}
      steps: {approve: {reminders: 0, asked: [ana]}}
  - name: escalated after a day, and then rejected
    input: *request
    steps:
      approve: {decision: rejected, by: bo, after: PT25H}
    expect:
      output: {approved: false, decidedBy: bo}
      steps: {approve: {reminders: 6, asked: [ana, bo]}}
  - name: nobody approves their own request
    input: *request
    startedBy: ana
    expect: {status: failed, code: approval.assignee_excluded}
  - name: silence approves nothing
    input: *request
    expect: {status: running, steps: {approve: waiting}}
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
