kind: PlanTest
plan: expense.yaml
cases:
  - name: approved the next day
    input: {what: a keyboard, amount: 80}
    steps:
      approve: {decision: approved, after: P1D}
    expect:
      status: succeeded
      output: {approvedBy: admin}
      steps:
        tell: {text: admin approved 80 for a keyboard., at: P1D}
  - name: rejected
    input: {what: a yacht, amount: 900000}
    steps:
      approve: {decision: rejected, comment: Not this year.}
    expect:
      status: failed
      code: expense_rejected
      steps: {tell: never}
