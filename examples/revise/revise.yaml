apiVersion: loop.plan/v1
kind: PlanVersion
description: An agent drafts and a person reviews, for up to three rounds. Each comment goes back to the agent.
input: {brief: string, writer: agent, editor: member, scope: scope}
state:
  previous: {type: string, default: ""}
  comment: {type: string, default: ""}
steps:
  - id: round
    repeat:
      - id: draft
        sendMessage:
          scope: "{{ input.scope }}"
          text: "Write: {{ input.brief }}. If there is a previous draft, revise it as the comment asks."
          completion: callback
          responder: "{{ input.writer }}"
          workScope: "{{ input.scope }}"
          callbackOutput: {text: string}
        with: {previous: "{{ state.previous }}", comment: "{{ state.comment }}"}
      - id: review
        requestApproval:
          assignee: "{{ input.editor }}"
          summary: Publish this draft? Reject it with a comment to have it revised.
        with: {text: "{{ steps.draft.text }}"}
        on:
          rejected:
            - {if: index == 2, fail: never_approved}
            - setVariable: {previous: "{{ steps.draft.text }}", comment: "{{ steps.review.comment }}"}
            - continue: true
    until: has(steps.review)
    max: 3
  - return: {text: "{{ steps.draft.text }}"}
