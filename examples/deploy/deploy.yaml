apiVersion: loop.plan/v1
kind: PlanVersion
name: deploy
description: Deploys a commit once its build has passed, and waits up to an hour for the build.
input:
  sha: {type: string, required: true}
graph:
  entry: {nodeId: race}
  onFailure: failed
  nodes:
    - {id: race, type: parallel, parallel: {branches: [ci, clock], join: finished}}
    # The commit in the path is what ties a build to the runs that wait for it.
    - id: build
      type: wait_for_state
      waitForState:
        path: "/builds/{{ plan.input.sha }}/finished"
        output:
          workflow_run:
            type: object
            required: true
            properties:
              conclusion: {type: string, required: true}
    - {id: deadline, type: wait, wait: {until: {value: PT1H}}}
    - id: finished
      type: join
      join: {mode: any}
      input:
        conclusion: {type: string, required: true}
    - id: verdict
      type: condition
      input:
        conclusion: {type: string, required: true}
      condition:
        cases: [{port: passed, when: "input.conclusion == 'success'"}]
    # A PUT is idempotent, so it is also retried after a timeout or a crash.
    - id: release
      type: http_request
      httpRequest:
        connection: hosting
        method: PUT
        path: /sites/shop/release
        json: {expr: "{'sha': plan.input.sha}"}
    - {id: deployed, type: end, end: {outcome: succeeded}}
    - {id: build_failed, type: end, end: {outcome: failed, code: build_failed}}
    - {id: no_build, type: end, end: {outcome: failed, code: no_build}}
    - {id: failed, type: end, end: {outcome: failed, code: deploy_failed}}
  edges:
    - {id: to-build, source: {nodeId: race, port: ci}, target: {nodeId: build}}
    - {id: to-deadline, source: {nodeId: race, port: clock}, target: {nodeId: deadline}}
    - id: built
      source: {nodeId: build, port: completed}
      target: {nodeId: finished}
      bindings:
        conclusion: {ref: output.workflow_run.conclusion}
    - {id: too-late, source: {nodeId: deadline, port: completed}, target: {nodeId: no_build}}
    - id: to-verdict
      source: {nodeId: finished, port: completed}
      target: {nodeId: verdict}
      bindings:
        conclusion: {ref: output.first.conclusion}
    - {id: passed, source: {nodeId: verdict, port: passed}, target: {nodeId: release}}
    - {id: did-not-pass, source: {nodeId: verdict, port: default}, target: {nodeId: build_failed}}
    - {id: released, source: {nodeId: release, port: completed}, target: {nodeId: deployed}}
