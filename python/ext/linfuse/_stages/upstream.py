"""What runs of upstream's canonicalization."""

from linfuse import passes
from linfuse.passes._pipeline import Step


def clean_up() -> list[Step]:
    return [passes.canonicalize(), passes.cse()]
