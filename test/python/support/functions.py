"""A short way to write a program of one function."""

from support.checks import build


def function(signature, body, before="", **options):
    """Compile `@main`, whose body has the indices from `%c0` to `%c8` at hand."""
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(9))
    return build(f"{before}\nfunc.func @main{signature} {{\n{constants}{body}\n}}", **options)
