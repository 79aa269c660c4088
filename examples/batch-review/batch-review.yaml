apiVersion: loop.plan/v1
kind: PlanVersion
description: An agent screens each document of a batch, and a person decides on the risky ones.
input:
  documents:
    type: array
    required: true
    items: {type: object, properties: {title: string, url: string}}
  screener: agent
  reviewer: member
  scope: scope
steps:
  - id: each
    forEach: "{{ input.documents }}"
    # A document that waits for the reviewer takes none of the five places.
    maxConcurrency: 5
    collectFailures: true
    do:
      - id: screen
        sendMessage:
          scope: "{{ input.scope }}"
          text: "Screen {{ item.title }} for legal risk: {{ item.url }}"
          completion: callback
          responder: "{{ input.screener }}"
          workScope: "{{ input.scope }}"
          callbackOutput:
            risk: {type: string, required: true, enum: [low, high]}
        with: {title: "{{ item.title }}", url: "{{ item.url }}"}
        # What the agent could not screen goes to the person.
        on: {failed: [{continue: true}]}
      - id: review
        if: "!has(steps.screen) || steps.screen.risk == 'high'"
        requestApproval: {assignee: "{{ input.reviewer }}", summary: "Accept {{ item.title }}?"}
        with: {title: "{{ item.title }}"}
        on: {rejected: [{continue: true}]}
    result:
      title: "{{ item.title }}"
      accepted: "{{ has(steps.review) || (has(steps.screen) && steps.screen.risk == 'low') }}"
  - return:
      accepted: "{{ steps.each.results.filter(r, r.accepted).map(r, r.title) }}"
      refused: "{{ steps.each.results.filter(r, !r.accepted).map(r, r.title) }}"
      undecided: "{{ steps.each.failures.map(f, f.item.title) }}"
