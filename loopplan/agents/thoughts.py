"""Separates a model's answer from the thoughts that some servers leave in its text, between tags. Pure.

A thought often holds a draft that the model goes on to reject, so it must never be taken for the answer. Its opening
tag may be missing, because many chat templates put that tag at the end of the prompt.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from loopplan.base import jsontext

_OPENING = ("<think>", "<thinking>", "<thought>", "<seed:think>", "[THINK]", "◁think▷")
_CLOSING = tuple(f"{tag[0]}/{tag[1:]}" for tag in _OPENING)
_TAGS = _OPENING + _CLOSING
_LONGEST_TAG = max(map(len, _TAGS))
_TAG = re.compile("|".join(map(re.escape, _TAGS)))
_CLOSING_TAG = re.compile("|".join(map(re.escape, _CLOSING)))
# A tag in a JSON string or in inline code is only being mentioned. Those two alternatives match so as to skip it.
_TAG_OR_MENTION = re.compile(rf'": ?"(?:[^"\\\n]|\\.)*+"|(?<!`)`(?:{_TAG.pattern})`(?!`)|(?P<tag>{_TAG.pattern})')


@dataclass(frozen=True, slots=True)
class Separated:
    answer: str
    thoughts: str = ""
    lacked_opening_tag: bool = False


def separate(text: str) -> Separated:
    if not _TAG.search(text):
        return Separated(text)
    with suppress(ValueError):
        jsontext.parse(text)
        return Separated(text)
    answer: list[str] = []
    thoughts: list[str] = []
    position, opened, lacked_opening_tag = 0, None, False
    for match in _TAG_OR_MENTION.finditer(text):
        if match["tag"] in _OPENING:
            opened = opened or match
        elif match["tag"]:
            if opened:
                answer.append(text[position : opened.start()])
                thoughts.append(text[opened.end() : match.start()])
            else:
                thoughts += [*answer, text[position : match.start()]]
                answer, lacked_opening_tag = [], True
            position, opened = match.end(), None
    rest = text[position:]
    # A tag that is never closed begins a thought only at the start of a line. Elsewhere it is part of a sentence.
    if opened and not text[position : opened.start()].rpartition("\n")[2].strip():
        rest = text[position : opened.start()]
        thoughts.append(text[opened.end() :])
    return Separated(("".join(answer) + rest).lstrip(), "".join(thoughts), lacked_opening_tag)


class StreamFilter:
    """Lets through the part of a streamed text that is certainly the answer.

    It drops a leading thought. After any other tag it lets nothing more through, and the caller shows the remainder
    once `separate` has seen the whole text.
    """

    def __init__(self, *, in_thought: bool) -> None:
        self.in_thought = in_thought
        self.shown = ""
        self._pending = ""
        self._after_thought = self._stopped = False

    def feed(self, piece: str) -> str:
        if self._stopped:
            return ""
        text = self._pending + piece
        if not self.shown and text.lstrip().startswith(_OPENING):
            self.in_thought = True
        if self.in_thought:
            if not (closing := _CLOSING_TAG.search(text)):
                self._pending = text[-_LONGEST_TAG:]
                return ""
            text, self.in_thought, self._after_thought = text[closing.end() :], False, True
        if self._after_thought and not self.shown:
            text = text.lstrip()
        if tag := _TAG.search(text):
            end, self._stopped = tag.start(), True
        else:
            tail = range(max(0, len(text) - _LONGEST_TAG), len(text))
            end = next((at for at in tail if any(known.startswith(text[at:]) for known in _TAGS)), len(text))
        if not self.shown and text[:end].isspace():
            end = 0
        self.shown += text[:end]
        self._pending = text[end:]
        return text[:end]
