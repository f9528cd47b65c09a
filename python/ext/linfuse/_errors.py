"""What linfuse raises."""


class Error(Exception):
    """The base of every exception that linfuse raises."""
