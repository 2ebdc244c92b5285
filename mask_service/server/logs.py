"""Logs as JSON lines. They hold sizes, hashes and kinds of error, and never a guide, a token or a secret."""

import json
import logging
import traceback
from datetime import UTC, datetime

_logger = logging.getLogger("mask_service")


def log(level: int, event: str, **fields: object) -> None:
    _logger.log(level, event, extra={"fields": fields})


def describe(error: BaseException) -> str:
    """The exception's type and where it was raised. Its message may quote a schema, so that is left out."""
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    return f"{type(error).__name__} at " + " < ".join(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
        }
        if record.name == _logger.name:
            line |= {"event": record.msg, **vars(record)["fields"]}
        else:
            # A library's message may quote what it was given.
            line |= {"event": "library_log", "logger": record.name, "source": f"{record.filename}:{record.lineno}"}
        if record.exc_info and record.exc_info[1]:
            line["error"] = describe(record.exc_info[1])
        return json.dumps(line, default=str)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    _logger.setLevel(level)
