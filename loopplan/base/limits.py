"""The stated limits. Below them, no run meets a limit of Temporal's or MongoDB's."""

KIB = 1024
MIB = 1024 * KIB

SOURCE_BYTES = MIB
NODES = 2_000
NESTING = 64
COMPUTED_NESTING = 2 * NESTING
"""Of a value that a plan builds. The JSON parser stops at 200 levels, and a commit adds a few of its own."""
EXPRESSION_CHARACTERS = 10_000
OPERATIONS = 2_000_000
BATCH_OPERATIONS = 5 * OPERATIONS
OPEN_STEPS = 40_000
OPEN_CHILD_RUNS = 20_000
NAME_CHARACTERS = 256
VALUE_BYTES = MIB
RUN_BYTES = 8 * MIB
REQUEST_BYTES = 8 * MIB
FAN_OUT_ITEMS = 10_000
LOOP_PASSES = 100_000
CALL_DEPTH = 16
LONG_POLL_SECONDS = 60
CACHED_PLAN_BYTES = 4 * MIB
"""Of compiled text, in one cache. Parsed, a plan takes some thirty times as much."""
CANDIDATES = 200
SEATS = 300
"""Of one approval, including those that have been reassigned."""
REMINDERS = 10
FORM_BYTES = 256 * KIB
