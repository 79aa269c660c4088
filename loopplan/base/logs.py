"""Logging for the processes that serve. Each line says which run and step it is about."""

import json
import logging
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from loopplan.base.settings import Section

SUBJECT: ContextVar[Callable[[], Mapping[str, object]]] = ContextVar("subject", default=dict)
"""Gives the ids of what the current task works on. It is called only when a line is written."""


class LogSettings(Section):
    log_level: Literal["info", "warning", "error"] = "warning"
    log_format: Literal["json", "text"] | None = None
    """Text on a terminal and JSON elsewhere, unless given."""


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        ids = {name: value for name, value in SUBJECT.get()().items() if value is not None}
        if workflow := getattr(record, "temporal_workflow", None):
            ids["workflowId"] = workflow["workflow_id"]
        trace = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            head = {"at": at, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
            return json.dumps(head | ids | trace)
        # Messages and ids may hold users' text, which must not begin a line or steer the terminal.
        message = repr(record.getMessage())[1:-1]
        line = " ".join([at, record.levelname, f"{record.name}:", message, *(f"{k}={v!r}" for k, v in ids.items())])
        return "\n".join([line, *trace.values()])


def set_up_logging() -> None:
    settings, handler = LogSettings.load(), logging.StreamHandler()
    handler.setFormatter(_Lines(settings.log_format == "json" if settings.log_format else not sys.stderr.isatty()))
    handler.setLevel(settings.log_level.upper())
    # Libraries stay at warnings: below that they log addresses with secrets in them, and prompts.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("activities", "api", "loopplan"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
