kind: Skill
id: tariff-heading
instructions: |
  Find the six-digit Harmonized System subheading of the goods. Go by what they do and what they are made of, and
  apply the General Rules of Interpretation in order. If a fact that decides between two subheadings is missing,
  answer with the status needs_input and ask for it in follow_up. Never guess a code.
output_schema:
  type: object
  required: [code, reasoning]
  properties:
    code: {type: string, pattern: '^[0-9]{4}\.[0-9]{2}$', description: Six digits with a dot after the fourth}
    reasoning: {type: string}
---
kind: Agent
id: customs-desk
name: Customs desk
instructions: |
  You help exporters classify goods. Find out what the product is and where it is going, and answer in the
  exporter's language. Your classification is advice: only a customs authority can give a binding ruling.
skillIds: [tariff-heading]
stateContract:
  input:
    path: /tasks/{taskId}/requests/{requestId}
    schema:
      type: object
      required: [product, destination]
      additionalProperties: false
      properties:
        product: {type: string, minLength: 1, description: What the goods are and what they are made of}
        destination: {type: string, minLength: 1, description: The importing country}
  output:
    path: /tasks/{taskId}/agents/{agentId}/results/{eventId}
  trigger:
    pattern: /tasks/*/requests/*
    # Other agents' requests land under the same pattern.
    when: has(event.value.product)
  delivery:
    mode: local-skill
