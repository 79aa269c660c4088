kind: PlanTest
plan: release.yaml
directory: team.yaml
cases:
  - name: approved, checked and released after the pause
    input: {version: 2.4.0, notes: "- Faster search", coolingOff: PT1H}
    steps:
      approve: {decision: approved, after: PT30M}
      check: {output: {report: 1 change}}
    expect:
      status: succeeded
      output: {report: 1 change}
      steps:
        released: {at: PT1H30M}
  - name: rejected
    input: {version: 2.4.0, notes: "- Faster search"}
    steps:
      approve: {decision: rejected}
    expect: {status: failed, code: release_rejected, steps: {check: never}}
  - name: the release manager cannot approve her own release
    input: {version: 2.4.0, notes: "- Faster search"}
    startedBy: ana
    expect: {status: failed, code: release_failed, steps: {approve: {port: failed}}}
  - name: the agent finds the notes unfinished
    input: {version: 2.4.0, notes: "- TODO"}
    steps:
      approve: {decision: approved}
      check: {error: {code: notes_unfinished}}
    expect: {status: failed, code: release_failed}
