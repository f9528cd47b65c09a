"""What it takes to compile an executable again, on another machine."""

from pathlib import Path
from typing import Any

from linfuse._driver.source import Content
from linfuse._errors import SourceError

# A larger file is read again when it is needed, so that a model's text does not stay in memory.
_MOST_HELD_BYTES = 16 << 20


class Recipe:
    def __init__(
        self, content: Content, entry: str | None, threads: int | None, libraries: list[Path]
    ) -> None:
        self._options = {
            "entry": entry,
            "threads": threads and int(threads),
            "libraries": list(map(str, libraries)),
        }
        self._source: bytes | Path = content.data
        self._digest = None
        if content.path and content.path.is_file() and len(content.data) > _MOST_HELD_BYTES:
            self._source, self._digest = content.path.absolute(), content.digest

    def arguments(self) -> dict[str, Any]:
        """Those of `compile`, as plain data."""
        content = Content.of(self._source)
        if self._digest and content.digest != self._digest:
            raise SourceError(f"cannot pickle the executable: {content.path} has changed")
        return {"source": content.data, **self._options}
