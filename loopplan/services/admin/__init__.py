"""What operators and admins need: metrics, the runtime benchmark and retention."""
