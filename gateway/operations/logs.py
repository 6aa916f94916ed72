"""The server's log on stderr, as text or as one JSON object a line."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from gateway.operations.events import request_log


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else _Text("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(as_json)
    logging.getLogger("hushql").setLevel(logging.INFO)
    request_log.setLevel(logging.INFO if as_json else logging.WARNING)


class _Text(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """A library may log an exception, and its text may quote a private value."""
        kind, _, stack = ei
        return f"{getattr(kind, '__name__', '')} at:\n{''.join(traceback.format_tb(stack)).rstrip()}"


class JsonLines(_Text):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(getattr(record, "arrived", record.created), UTC)
        line = {
            "time": when.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
