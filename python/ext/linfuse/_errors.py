"""What linfuse raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# What a message calls a source that is no file.
UNNAMED_SOURCE = "<source>"


class Error(Exception):
    """The base of every exception that linfuse raises."""


class SourceError(Error):
    """A program cannot be read, is invalid, or holds something that cannot run."""


class ArgumentError(Error):
    """An argument of an executable, or of a function of linfuse, does not fit."""


class ExecutionError(Error):
    """A program faulted while it ran. The executable can be called again."""


class PipelineError(Error):
    """A pipeline, a matcher or a pass's options are malformed, or a step failed."""


def name_source(path: Path | None, message: str) -> str:
    """Put the file's name in a message about its program."""
    return message.replace(UNNAMED_SOURCE, str(path)) if path else message


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Put the file's name in the errors about its program."""
    try:
        yield
    except Error as error:
        error.args = (name_source(path, str(error)),)
        raise
