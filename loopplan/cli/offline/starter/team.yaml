# Every tenant starts with one member, `admin`. Add others with `kind: Member`.
kind: Scope
id: finance
members: [admin]
