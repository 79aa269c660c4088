"""Chat tools and e-mail, through Apprise. It makes its own connections, so its URLs come from the operator alone."""

import asyncio
import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from loopplan.base import lazy_imports
from loopplan.base.errors import ApiError
from loopplan.connectors.failures import DeliveryFailed, unreachable
from loopplan.connectors.settings import DeliverySettings
from loopplan.infra.platform import Platform
from loopplan.model.channels import Channel, NotifierChannel

_THREADS_EACH = 8
# Where a mention begins: @name in most chat tools, <at …> in Feishu, <!here> in Slack, <users/all> in Google Chat.
# An e-mail address is left alone, unless Discord would find a mention inside it.
_MENTION = re.compile(r"(?<![a-z0-9])@(?=\S)|@(?=everyone|here|\d{15})|<(?=\s*at\b|!|users/)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"
# Room for what Apprise puts around the title.
_MARKUP = 32
# A limit above this is one on the size of the request, which is counted in bytes.
_LONGEST_LIMIT_IN_CHARACTERS = 10_000


def check_channels(settings: DeliverySettings, channels: Iterable[Channel]) -> None:
    """Refuse a channel that names no notifier of the operator's."""
    for channel in channels:
        if isinstance(channel, NotifierChannel) and channel.notifier not in settings.notifiers:
            raise ApiError(422, "notifier.unknown", _unknown(channel.notifier))


def _unknown(name: str) -> str:
    return f'there is no notifier "{name}": the operator adds one under [notifiers] in loopplan.toml'


class Notifiers:
    def __init__(self, platform: Platform, settings: DeliverySettings) -> None:
        self._urls, self._seconds = settings.notifiers, settings.delivery_timeout_seconds
        # Apprise blocks. With threads for each notifier, a dead mail server holds up no chat.
        self._threads = {name: ThreadPoolExecutor(_THREADS_EACH, f"notifier-{name}") for name in self._urls}
        self._turns = {name: asyncio.Semaphore(_THREADS_EACH) for name in self._urls}
        for threads in self._threads.values():
            platform.closing.callback(threads.shutdown, wait=False, cancel_futures=True)
        # Its log lines quote URLs and what services answered.
        logging.getLogger("apprise").disabled = True

    async def send(self, channel: NotifierChannel, title: str, body: str) -> None:
        """Make one attempt. The body's last paragraph is its link, which is never cut. Raises DeliveryFailed."""
        name = channel.notifier
        if name not in self._urls:
            raise DeliveryFailed("notifier.unknown", _unknown(name))
        url = self._urls[name].get_secret_value()
        if channel.to:
            url += f"{'&' if '?' in url else '?'}to={quote(channel.to, safe='')}"
        await lazy_imports.preload("apprise")
        try:
            async with self._turns[name], asyncio.timeout(self._seconds):
                await asyncio.wrap_future(self._threads[name].submit(_notify, name, url, title, body))
        except TimeoutError:
            raise unreachable(f'the notifier "{name}" did not answer within {self._seconds:g} s') from None


def _notify(name: str, url: str, title: str, body: str) -> None:
    from apprise import Apprise, AppriseAsset, NotifyFormat

    # With a time limit of its own, Apprise would move the call to threads that all notifiers share.
    asset = AppriseAsset(app_id="loopplan", app_desc="loopplan", async_mode=False, service_timeout=0)
    # Instantiated first: given text, Apprise splits it wherever it sees another URL begin.
    if not (service := Apprise.instantiate(url, asset)):
        raise DeliveryFailed("notifier.invalid", f'Apprise cannot use the URL of the notifier "{name}", or this `to`')
    if service.service_name != "E-Mail":
        title, body = _for_chat(service, title, body)
    if not Apprise(service, asset).notify(body, title, body_format=NotifyFormat.TEXT):
        raise unreachable(f'the notifier "{name}" did not take the message')


def _for_chat(service: Any, title: str, body: str) -> tuple[str, str]:
    """The title and body with their mentions made inert, and the text cut so that the link is within the limit."""
    from apprise import NotifyFormat, conversion

    convert: Callable[[Any, Any, str], str] = conversion.convert_between
    limit = service.body_maxlen
    text, _, link = body.rpartition("\n\n")
    title, text = (_MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", part) for part in (title, text))
    gap = "\n\n"
    if service.body_max_line_count:
        text, gap = " ".join(text.split()), " "

    def cut(length: int) -> str:
        return f"{text[:length]}{'…' if length < len(text) else ''}{gap}{link}"

    def size(length: int) -> int:
        sent = convert(NotifyFormat.TEXT, service.resolve_format(NotifyFormat.TEXT), title + cut(length))
        in_bytes = service.maxlen_in_bytes or limit > _LONGEST_LIMIT_IN_CHARACTERS
        return _MARKUP + (len(sent.encode()) if in_bytes else len(sent.encode("utf-16-le")) // 2)

    if limit <= 0:
        return title, cut(len(text))
    fitting = bisect_right(range(min(len(text), limit) + 1), limit, key=size)
    return (title, cut(fitting - 1)) if fitting else ("", link)
