"""What the server itself says in a dialogue, and the words by which a user confirms. Pure."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from loopplan.base import jsontext
from loopplan.base.shapes import JsonObject

_CONFIRMATION = re.compile(r"(confirm|确认)[.。．｡]?")
_HAN = re.compile(r"[\u4e00-\u9fff]")
_KANA = re.compile(r"[\u3040-\u30ff]")
# Controls, format characters such as the bidirectional overrides, line separators, and characters with no glyph.
_HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"}
# Unicode files these under letters, marks and symbols, but they are drawn as nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


@dataclass(frozen=True, slots=True)
class Phrases:
    replaces: str
    adds: str
    stands: str
    proposes: str
    how_to_confirm: str
    submitted: str
    already_submitted: str

    def proposal(self, request: JsonObject, replaced: tuple[str, JsonObject] | None, others: bool) -> str:
        """The values are indented, so that a client that renders Markdown shows them as a code block."""
        earlier = (
            [self.replaces.format(replaced[0]), _block(replaced[1])] if replaced else [self.adds] if others else []
        )
        return "\n\n".join([*earlier, self.proposes, _block(request), self.how_to_confirm])


_ENGLISH = Phrases(
    replaces="If you confirm, the new request replaces this earlier one ({}), which is cancelled:",
    adds="This is a separate request. It does not change or cancel any that you submitted earlier.",
    stands="Your earlier request has been approved or acted on, so it stands and has not been changed.",
    proposes="Please check this request. It has not been submitted yet:",
    how_to_confirm='Reply "confirm" to submit it. Any other message withdraws it.',
    submitted="Your request has been submitted.",
    already_submitted="You have already submitted this request, so it was not submitted again.",
)
_CHINESE = Phrases(
    replaces="确认后，新需求将替换并取消此前的这项需求（{}）：",
    adds="这是一项单独的需求，不会修改或取消你此前提交的需求。",
    stands="你此前的需求已获批准或已在执行，因此仍然有效，没有被修改。",
    proposes="请核对以下需求，它尚未提交：",
    how_to_confirm="回复“确认”（或 confirm）即可提交，回复其他内容则撤回。",
    submitted="你的需求已提交。",
    already_submitted="这项需求此前已经提交，没有重复提交。",
)


def phrases_for(messages: Iterable[str]) -> Phrases:
    """Chinese for a user who has written in Chinese, and English for anyone else."""
    text = "".join(messages)
    return _CHINESE if _HAN.search(text) and not _KANA.search(text) else _ENGLISH


def is_confirmation(text: str) -> bool:
    return _CONFIRMATION.fullmatch("".join(text.split()).lower()) is not None


def rows(request: JsonObject) -> list[tuple[str, str]]:
    """Each field's name and its whole value as JSON, on one line and with nothing hidden."""
    return [
        (_visible(name if re.fullmatch(r"[\w-]+", name) else jsontext.dumps(name)), _visible(jsontext.dumps(value)))
        for name, value in request.items()
    ]


def _block(request: JsonObject) -> str:
    return "\n".join(f"    {name}: {value}" for name, value in rows(request)) or "    {}"


def _visible(text: str) -> str:
    hidden = {one for one in set(text) if unicodedata.category(one) in _HIDDEN_CATEGORIES or _BLANK.match(one)}
    return text.translate({ord(one): one.encode("unicode_escape").decode() for one in hidden})
