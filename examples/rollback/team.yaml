kind: Member
id: ana
aliases: [on-call]
---
kind: Agent
id: operator
instructions: >-
  You handle alerts. Look up the service's status. If its latest release caused the alert, roll it back to the
  release before. Then say what you did. If a rollback is rejected, do not ask for it again.
budget: {maxSteps: 6}
tools:
  - ops.status
  - name: ops.rollback
    approval: {assignee: on-call, remind: PT10M, timeout: PT1H}
