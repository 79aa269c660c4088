"""The `loopplan` command, the local stack and the demo."""
