kind: PlanTest
plan: deploy.yaml
cases:
  - name: the build passes after ten minutes
    input: {sha: 4f2a9c1}
    steps:
      build: {output: {workflow_run: {conclusion: success}}, after: PT10M}
      release: {output: {}}
    expect: {status: succeeded, steps: {release: {at: PT10M}, build: {port: completed}}}

  - name: the build fails
    input: {sha: 4f2a9c1}
    steps:
      build: {output: {workflow_run: {conclusion: failure}}}
    expect: {status: failed, code: build_failed, steps: {release: never}}

  - name: no build finishes within the hour
    input: {sha: 4f2a9c1}
    expect: {status: failed, code: no_build, steps: {build: {port: timed_out, at: PT1H}, release: never}}

  - name: the hosting service refuses the release
    input: {sha: 4f2a9c1}
    steps:
      build: {output: {workflow_run: {conclusion: success}}}
      release: {error: {code: http.status}}
    expect: {status: failed, code: deploy_failed}
