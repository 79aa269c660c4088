"""loopplan's library code, in layers. `docs/architecture.md` describes them, and import-linter enforces them."""
