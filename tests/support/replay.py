"""Listens to a replay, to learn the commits that follow from a history."""

from temporalio import workflow
from temporalio.worker import Interceptor, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from loopplan.model.messages import COMMIT, RUN_WORKFLOW


class CommitListener(Interceptor):
    def __init__(self, on_commit):
        """It is called with the workflow's id and the commit."""
        self._on_commit = on_commit

    def workflow_interceptor_class(self, input):
        on_commit, latest = self._on_commit, None

        def note(commit):
            nonlocal latest
            if commit is not latest:
                latest = commit
                on_commit(workflow.info().workflow_id, commit.model_copy(deep=True))

        def note_call(call):
            if call.activity == COMMIT:
                note(call.args[0])
            return call

        def listen_to_stretches(run):
            # A stretch's commits are no activity's argument. The workflow works them out again from the stretch's
            # turns, and each passes through this method, as does every commit that has been noted already.
            take_receipt = run._take_receipt

            def noting(commit, receipt):
                note(commit)
                return take_receipt(commit, receipt)

            run._take_receipt = noting
            # The workflow would skip the turns of a stretch that ends its run.
            run._final_state = lambda _: None

        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(self, input):
                return super().start_activity(note_call(input))

            def start_local_activity(self, input):
                return super().start_local_activity(note_call(input))

        class Inbound(WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

            async def execute_workflow(self, input):
                if workflow.info().workflow_type == RUN_WORKFLOW:
                    listen_to_stretches(workflow.instance())
                return await super().execute_workflow(input)

        return Inbound
