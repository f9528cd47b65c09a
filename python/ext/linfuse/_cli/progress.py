"""Shows on a terminal what a long compile is doing."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


class _StatusLine(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if (seconds := time.monotonic() - self._start) > _QUIET_SECONDS:
            line = f"compiling, {seconds:.0f} s: {record.getMessage()}"
            print(_CLEAR_LINE + line[:79], end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    logger, handler = logging.getLogger("linfuse"), _StatusLine()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
