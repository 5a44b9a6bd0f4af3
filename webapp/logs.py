"""Keep users' data out of the logs."""

import logging
import re
import sqlite3
import traceback
from typing import Any


class RedactingFormatter(logging.Formatter):
    """Log where an exception arose and its type, but not its message.

    A message may quote a file name, a patient id or a row of the database.
    """

    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.name == "py.warnings":
            # Decoders quote header values in their warnings. Keep the location and the category.
            match = re.match(r".*?:\d+: \w+", record.message)
            record.message = f"{match[0] if match else 'Warning'}: (message withheld)"
        elif record.name == "celery.app.trace" and record.exc_info:
            record.message = "A task failed"  # Celery's text includes the exception's message
        return super().formatMessage(record)

    def formatException(self, exc_info: Any) -> str:
        error, parts, seen = exc_info[1], [], set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            frames = "".join(traceback.format_tb(error.__traceback__))
            name = f"{type(error).__module__}.{type(error).__name__}".removeprefix("builtins.")
            parts.append(f"{frames}{name}: {_redact_message(error)}")
            error = error.__cause__ or error.__context__
        return "Traceback (most recent call last):\n" + "\nwhich led to:\n".join(reversed(parts))


def _redact_message(error: BaseException) -> str:
    if isinstance(error, ImportError | sqlite3.OperationalError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "(message withheld)"
