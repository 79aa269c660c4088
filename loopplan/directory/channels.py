"""Ways to reach a member or a scope outside loopplan."""

from loopplan.shapes import Name, Written


class WebhookChannel(Written):
    webhook: str
    secret: str


class NotifierChannel(Written):
    notifier: Name
    to: str | None = None


Channel = WebhookChannel | NotifierChannel
