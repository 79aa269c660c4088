kind: Member
id: ana
aliases: [release-manager]
---
# An outside agent: checker.py, which reads its inbox with its own key.
kind: Agent
id: notes-checker
external: true
---
kind: Scope
id: releases
members: [ana]
agents: [notes-checker, notes-reader]
