kind: Hook
id: ci
verify: github
secret: "${CI_HOOK_SECRET}"
# A commit may have several workflows, and only this one decides whether it is deployed.
when: body.action == 'completed' && body.workflow_run.name == 'CI'
path: "/builds/{{ body.workflow_run.head_sha }}/finished"
---
kind: Connection
id: hosting
baseUrl: https://hosting.example.com/api
auth: {bearer: "${HOSTING_TOKEN}"}
plans: [deploy]
