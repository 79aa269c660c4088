apiVersion: loop.plan/v1
kind: PlanVersion
name: rollback
input: {alert: string}
steps:
  - id: fix
    runAgent: {agent: operator}
    with: {alert: "{{ input.alert }}"}
  - return: {report: "{{ steps.fix.text }}"}
