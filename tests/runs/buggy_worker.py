"""The real worker with a bug in an activity, in the store and in the kernel, each for plans that ask for it."""

import worker
from activities import jobs
from loopplan.store import steps
from workflows.kernel import flow

to_document = steps.to_document


async def broken(*_):
    raise KeyError("a bug in an activity")


def too_large(step, order):
    return to_document(step, order) | ({"padding": "x" * 2**24} if step.node_id == "unstorable" else {})


if __name__ == "__main__":
    jobs._PERFORM.update(read_state=broken, write_state=broken)
    steps.to_document = too_large
    flow.ENTER["set_variable"] = None
    worker.main()
