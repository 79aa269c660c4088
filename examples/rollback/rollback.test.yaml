kind: PlanTest
plan: rollback.yaml
directory: team.yaml
cases:
  - name: whoever is on call approves the exact rollback
    input: {alert: checkout has been failing since v42}
    steps:
      fix:
        toolCalls: [{tool: ops.rollback, arguments: {service: checkout, version: v41}}]
        output: {text: Rolled back to v41.}
      fix:1: {decision: approved, after: PT15M}
    expect:
      output: {report: Rolled back to v41.}
      steps:
        fix:1:
          asked: [ana]
          reminders: 1
          input: {tool: ops.rollback, arguments: {service: checkout, version: v41}}
        fix: {at: PT15M}

  - name: the agent goes on without the rollback if nobody decides in an hour
    input: {alert: checkout has been failing since v42}
    steps:
      fix:
        toolCalls: [{tool: ops.rollback, arguments: {service: checkout, version: v41}}]
        output: {text: Nobody approved the rollback.}
    expect:
      status: succeeded
      steps: {fix:1: timed_out, fix: {at: PT1H}}

  - name: the run fails if the agent does
    input: {alert: checkout has been failing since v42}
    steps:
      fix: {error: {code: agent.deadline}}
    expect: {status: failed, code: agent.deadline}
