apiVersion: loop.plan/v1
kind: PlanVersion
name: deploy
description: Deploys a commit once its build has passed, and waits up to an hour for the build.
input: {sha: string}
steps:
  # The commit in the path is what ties a build to the runs that wait for it.
  - id: build
    waitForState:
      path: "/builds/{{ input.sha }}/finished"
      output:
        workflow_run: {type: object, required: true, properties: {conclusion: string}}
    timeout: PT1H
    on: {timed_out: [{fail: no_build}]}
  - if: steps.build.workflow_run.conclusion != 'success'
    fail: build_failed
  # A PUT is idempotent, so it is also retried after a timeout or a crash.
  - id: release
    httpRequest:
      connection: hosting
      method: PUT
      path: /sites/shop/release
      json: {sha: "{{ input.sha }}"}
    on: {failed: [{fail: deploy_failed}]}
