"""Listens to a replay, to learn the commits that follow from a history."""

from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from loopplan.model.messages import COMMIT


class CommitListener(Interceptor):
    def __init__(self, on_commit):
        """It is called with the workflow's id and the commit."""
        self._on_commit = on_commit

    def workflow_interceptor_class(self, input):
        on_commit = self._on_commit

        def note(call):
            if call.activity == COMMIT:
                on_commit(workflow.info().workflow_id, call.args[0].model_copy(deep=True))
            return call

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input):
                return super().start_activity(note(input))

            def start_local_activity(self, input):
                return super().start_local_activity(note(input))

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

        return Inbound
