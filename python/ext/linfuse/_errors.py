"""What linfuse raises."""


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
