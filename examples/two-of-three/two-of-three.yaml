apiVersion: loop.plan/v1
kind: PlanVersion
description: A payment needs two different approvers, and its requester is never one of them.
input: {payment: string, first: member, second: member, third: member}
state: {voters: {type: array, items: {type: member}, default: []}}
steps:
  # A rejection, or an approver who is the requester or off duty, fails one branch and no more than that.
  - join: 2
    parallel:
      first:
        - id: first
          requestApproval:
            assignee: "{{ input.first }}"
            summary: &summary "{{ run.startedBy }} asks to pay: {{ input.payment }}"
            exclude: &requester ["{{ run.startedBy }}"]
        # `actor` is the member who decided, so an alias or a repeated name cannot give anyone a second vote.
        - {if: steps.first.actor in state.voters, fail: voted_twice}
        - setVariable: {voters: "{{ state.voters + [steps.first.actor] }}"}
      second:
        - {id: second, requestApproval: {assignee: "{{ input.second }}", summary: *summary, exclude: *requester}}
        - {if: steps.second.actor in state.voters, fail: voted_twice}
        - setVariable: {voters: "{{ state.voters + [steps.second.actor] }}"}
      third:
        - {id: third, requestApproval: {assignee: "{{ input.third }}", summary: *summary, exclude: *requester}}
        - {if: steps.third.actor in state.voters, fail: voted_twice}
        - setVariable: {voters: "{{ state.voters + [steps.third.actor] }}"}
    on: {rejected: [{fail: too_few_approvals}], failed: [{fail: too_few_approvals}]}
  - return: {approvedBy: "{{ state.voters }}"}
