"""Every program that follows a released manual still runs.

A name that the manual never showed may change or go, and a new name needs no entry here. A release
adds the names that its manual shows to test/stored/surface.txt, and that manual's code to
test/stored/manual-VERSION. This file, when run, prints every public name as that list spells it.
"""

import ast
import dataclasses
import inspect
import runpy
from pathlib import Path

import linfuse
import pytest
from linfuse import _cli
from linfuse._report import records
from linfuse._runtime import signature

STORED = Path(__file__).parents[1] / "stored"
PACKAGE = Path(linfuse.__file__).parent
# A part of the package may import those after it.
LAYERS = [
    *("_cli", "_frontends", "_pickling", "_export", "_report", "_driver", "_stages"),
    *("_dialects", "_codegen", "_target"),
    *(
        "transform",
        "rewrite",
        "match",
        "passes",
        "_ir",
        "_runtime",
        "_plugin",
        "_errors",
        "_lazy",
        "_tuning",
        "_native",
    ),
]


def describe(name, item):
    if inspect.isfunction(item):
        yield name
        for position, each in enumerate(inspect.signature(item).parameters.values()):
            place = "" if each.kind == each.KEYWORD_ONLY else f" #{position}"
            yield f"{name}{place} {each.replace(annotation=each.empty)}"
    elif inspect.ismodule(item):
        for member in item.__all__:
            yield from describe(f"{name}.{member}", getattr(item, member))
    elif inspect.isclass(item):
        yield name
        fields = (
            [f.name for f in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
        )
        for member in {*vars(item), *fields}:
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(item, member, None))
    else:
        yield name


def surface():
    yield from describe("linfuse", linfuse)
    for name in ("Facts", "Kernel", "Limits", "SourceOp", "Unfused", "Unvectorized"):
        yield from (f"json {name}.{f.name}" for f in dataclasses.fields(getattr(records, name)))
    for item in (signature.Signature, signature.Slot):
        yield from describe(f"returned {item.__name__}", item)
    yield from (f"stage {name}" for name in linfuse.default_pipeline().names)
    for name, parser in _cli._parsers()[1].items():
        yield from (f"command {name} {flag}" for flag in parser._option_string_actions)


def test_what_a_manual_showed_is_still_there():
    shown = set((STORED / "surface.txt").read_text().splitlines())
    assert shown - set(surface()) == set()


@pytest.mark.parametrize(
    "page", sorted(STORED.glob("manual-*/*")), ids=lambda page: f"{page.parent.name}/{page.stem}"
)
def test_the_code_of_a_released_manual_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(STORED.parents[1] / "examples")
    runpy.run_path(str(page))


def test_imports_go_one_way():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if own in LAYERS else ():
            if isinstance(node, ast.Import):
                assert all(name.name.split(".")[0] != "linfuse" for name in node.names), path
            if isinstance(node, ast.ImportFrom) and node.module.startswith("linfuse"):
                for part in node.module.split(".")[1:2] or [name.name for name in node.names]:
                    assert LAYERS.index(part) >= LAYERS.index(own), f"{path} imports {part}"


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
