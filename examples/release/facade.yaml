kind: Skill
id: read-notes
instructions: Read the release notes, and say in one short sentence what changes for users.
output_schema:
  type: object
  required: [report]
  additionalProperties: false
  properties:
    report: {type: string, maxLength: 300}
---
# A facade: loopplan runs it on a model. It can be the plan's checker, and a state write wakes it.
kind: Agent
id: notes-reader
skillIds: [read-notes]
stateContract:
  input:
    path: /tasks/{taskId}/notes/{requestId}
    schema: {type: object, required: [notes], properties: {notes: {type: string}}}
  output:
    path: /tasks/{taskId}/agents/{agentId}/results/{eventId}
  trigger:
    pattern: /tasks/*/notes/*
  delivery:
    mode: local-skill
