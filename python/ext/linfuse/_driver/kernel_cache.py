"""Keeps the machine code of each kernel on disk, so that a small edit recompiles little.

Once it is outlined, a kernel is a function that says all about itself: its arrays and its messages
come through its closure. It is named after its text and the target. If the cache has that name,
only a declaration goes on through the pipeline. Otherwise it gets an object file of its own.
"""

from functools import partial

from mlir import ir

from linfuse import passes
from linfuse._ir import marks, ops
from linfuse._runtime import cache as disk
from linfuse._runtime.image import ObjectCode
from linfuse._stages.lower import abi
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

_SHELF = "kernels"
_PREFIX = "linfuse.task."
# The ops that refer to a symbol, and the attribute in which they do.
_REFERENCES = {
    "func.call": "callee",
    "func.constant": "value",
    "llvm.call": "callee",
    "llvm.mlir.addressof": "global_name",
    "memref.get_global": "name",
}


class KernelCache:
    """Serves one compile. With a `memory`, that takes the place of the disk."""

    def __init__(self, memory: dict[str, bytes] | None = None) -> None:
        self._load = partial(disk.load, shelf=_SHELF) if memory is None else memory.get
        self._store = partial(disk.store_all, shelf=_SHELF) if memory is None else memory.update
        self._objects: dict[str, bytes | None] = {}  # By name. None if it is yet to be compiled.

    def leave_out_known(self, module: ir.Module) -> None:
        """A step, for when the kernels have been outlined."""
        target, names = Target.of(module), {}
        for task in ops.functions(module):
            if marks.TASK in task.attributes and (text := _text_of(task)):
                key = disk.key_of(text, target)
                names[task.attributes["sym_name"].value] = name = _PREFIX + key
                if name in self._objects:
                    task.erase()
                    continue
                task.attributes["sym_name"] = ir.StringAttr.get(name)
                self._objects[name] = self._load(key)
                if self._objects[name]:
                    _declare(task)
                    task.erase()
        for op in ops.find(module.operation, _REFERENCES):
            if (old := _symbol_in(op)) in names:
                op.attributes[_REFERENCES[op.name]] = ir.FlatSymbolRefAttr.get(names[old])

    def compile(self, module: ir.Module, triple: str) -> ObjectCode:
        """The code of a lowered module. That of its new kernels is stored."""
        symbols = ir.SymbolTable(module.operation)
        new = (name for name, code in self._objects.items() if not code and name in symbols)
        needs = {name: _needs_of(symbols[name].operation, symbols) for name in new}
        apart = {
            name: _set_apart(symbols[name].operation, own)
            for name, own in needs.items()
            if not any(map(_may_name_a_line, own))
        }
        Pipeline([passes.symbol_dce()]).run(module, verify=False)
        made = ObjectCode.of(module, triple, list(apart.values()))
        fresh = dict(zip(apart, made.files, strict=False))
        self._store({name.removeprefix(_PREFIX): code for name, code in fresh.items()})
        kernels = [code for code in (self._objects | fresh).values() if code]
        imports = (name for name in made.imports if name not in self._objects)
        return ObjectCode((*made.files[len(fresh) :], *kernels), tuple(imports))


def _text_of(task: ir.Operation) -> str | None:
    """All that decides the code of `task`, unless other parts of the program do too."""
    if ops.find(task, _REFERENCES):
        return None
    text = task.get_asm(print_generic_op_form=True, use_local_scope=True)
    own_name = f"sym_name = {task.attributes['sym_name']}"
    return None if "dense_resource" in text else text.replace(own_name, "", 1)


def _may_name_a_line(symbol: str) -> bool:
    return symbol.startswith(abi.TEXT) and symbol != abi.name_of_text(abi.SHARED_PLACE)


def _symbol_in(op: ir.Operation) -> str:
    """Empty for an indirect call."""
    reference = marks.get(op, _REFERENCES[op.name])
    return "" if reference is None else str(reference.value)


def _declare(function: ir.Operation) -> None:
    """Put a declaration before `function`, which then has to go."""
    attributes = {name: function.attributes[name] for name in function.attributes}
    for name in ("linkage", "llvm.linkage"):
        attributes.pop(name, None)
    place = ir.InsertionPoint(function)
    ir.Operation.create(function.name, attributes=attributes, regions=1, ip=place)


def _needs_of(function: ir.Operation, symbols: ir.SymbolTable) -> dict[str, ir.Operation]:
    """The functions and globals that `function` reaches, by name."""
    needs: dict[str, ir.Operation] = {}
    pending = [function]
    while pending:
        for name in map(_symbol_in, ops.find(pending.pop(), _REFERENCES)):
            if name and name not in needs:
                needs[name] = symbols[name].operation
                pending.append(needs[name])
    return needs


def _set_apart(function: ir.Operation, needs: dict[str, ir.Operation]) -> ir.Module:
    """Move `function` to a module of its own, with private copies of what it needs."""
    module = ir.Module.create()
    for op in needs.values():
        copy = op.clone(ir.InsertionPoint(module.body))
        if copy.regions[0].blocks or "value" in copy.attributes:
            copy.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    _declare(function)
    module.body.append(function)
    function.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<external>")
    return module
