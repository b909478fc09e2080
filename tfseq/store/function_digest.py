"""Telling whether a user's function is the one that made a cache entry.

The digest covers the function's code and every value that it can reach. Installed libraries are
not looked into: their names and versions stand for them. docs/preprocessing.md has the rules.
"""

import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)

from tfseq.errors import printable, quoted

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep

# Code that uses one of these reaches something that is no value in memory.
_OUTSIDE_NAMES = {
    *("open", "load", "read_text", "read_bytes", "environ", "getenv"),
    *("eval", "exec", "globals", "__import__", "import_module"),
}
# What Python notes on modules and classes for its own use. It may differ from run to run.
_BOOKKEEPING = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"),
    *("__warningregistry__", "__firstlineno__", "__slotnames__", "_abc_impl"),
}
_PLAIN_TYPES = (type(None), bool, int, float, complex, str)
_LOADS_OF_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")


class UndecidableError(Exception):
    """What a function's results depend on cannot be found out. The message says why."""


def function_digest(function: object) -> str:
    """Return a hash that differs whenever the function does, or raise `UndecidableError`."""
    walk = _Walk()
    try:
        digest = walk.digest(function)
    except RecursionError:
        raise UndecidableError("what it uses is nested too deeply") from None
    # Any package counts, since one library's results can depend on another.
    packages = _installed_packages() if walk.uses_packages else []
    return walk.digest([digest, sys.version, packages]).hex()


def is_library(module_name: str | None) -> bool:
    """Return True for a module of Python, tfseq or an installed package, which nobody edits."""
    package = (module_name or "").partition(".")[0]
    if package in ("tfseq", "__main__"):
        return package == "tfseq"
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # it was not imported from anywhere, or has no name
        return False
    if spec is None:
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    path = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    is_standard = package in sys.stdlib_module_names and path.startswith(_STANDARD_FOLDER)
    return is_standard or _is_installed(package, path)


@functools.cache
def _is_installed(package: str, path: str) -> bool:
    """True if pip put a package there: in its usual folder, or with `--target` in another."""
    if not _INSTALL_FOLDERS.isdisjoint(Path(path).parts):
        return True
    return any(Path(path).parent.parent.glob(f"{package}-*.dist-info"))


class _Walk:
    """Hashes a value by its parts, and those by theirs."""

    def __init__(self) -> None:
        self.uses_packages = False  # True once a library beyond Python's own was met
        # By `id`. The value is kept, so that its id is not given to another.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: object) -> bytes:
        """Return the hash of a value, which is the same in every process."""
        if type(value) in _PLAIN_TYPES:
            return _hashed(repr(value).encode())
        if type(value) is bytes:
            return _hashed(b"bytes " + _hashed(value))
        if id(value) not in self._seen:
            # A value that holds itself is known there by the order in which it was met.
            self._seen[id(value)] = value, _hashed(b"value %d" % len(self._seen))
            if type(value) in (set, frozenset):  # their order differs from process to process
                parts = sorted(map(self.digest, value))  # type: ignore[call-overload]
            else:
                parts = list(map(self.digest, self._parts(value)))
            kind = type(value).__name__.encode()
            self._seen[id(value)] = value, _hashed(b"".join([kind, *parts]))
        return self._seen[id(value)][1]

    def _parts(self, value: object) -> list[object]:
        """Return all that makes a value what it is."""
        if type(value) is list or type(value) is tuple:
            return list(value)
        if type(value) is dict or isinstance(value, MappingProxyType):
            return [*value.keys(), *value.values()]
        if isinstance(value, ModuleType):
            is_known = self._note_library(value.__name__)
            return [value.__name__] if is_known else _attributes(vars(value))
        if isinstance(value, type):
            if self._note_library(value.__module__) and "<locals>" not in value.__qualname__:
                return [value.__module__, value.__qualname__]
            return [value.__qualname__, type(value), value.__bases__, *_attributes(vars(value))]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            return self._code_parts(value)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset, value.fdel]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, GetSetDescriptorType | MemberDescriptorType):
            return [value.__name__]
        return self._pickled_parts(value)

    def _function_parts(self, function: FunctionType) -> list[object]:
        module = sys.modules.get(function.__module__)
        names = function.__qualname__.split(".")
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), names, module)
        is_found_by_name = getattr(found, "__func__", found) is function
        if is_found_by_name and self._note_library(function.__module__):
            return [function.__module__, function.__qualname__]
        scope = function.__globals__
        used = {name: scope[name] for name in _global_names(function.__code__) if name in scope}
        try:
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:
            raise UndecidableError("it uses a variable that is not set yet") from None
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [function.__code__, defaults, closure, used, vars(function)]

    def _code_parts(self, code: CodeType) -> list[object]:
        """The file and the line numbers are left out, since a notebook changes them."""
        if outside := _OUTSIDE_NAMES.intersection(code.co_names):
            raise UndecidableError(f"{quoted(code.co_name)} uses {quoted(min(outside))}")
        for name in _imported_names(code):
            if not self._note_library(name):
                raise UndecidableError(f"{quoted(code.co_name)} imports {quoted(name)} as it runs")
        arguments = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount]
        names = [code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars]
        handlers = getattr(code, "co_exceptiontable", b"")  # since Python 3.11
        return [code.co_code, code.co_consts, code.co_flags, handlers, arguments, names]

    def _pickled_parts(self, value: object) -> list[object]:
        """Return what pickle would store of an object."""
        reduce = copyreg.dispatch_table.get(type(value))
        try:
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception as error:  # each class fails in its own way
            problem = f"it uses an object that cannot be read ({printable(error)})"
            raise UndecidableError(problem) from None
        if not isinstance(reduced, str):
            return [list(part) if isinstance(part, Iterator) else part for part in reduced]
        # Pickle would store just this name.
        module = getattr(value, "__module__", None) or type(value).__module__
        if self._note_library(module):
            return [module, reduced]
        if hasattr(value, "__wrapped__"):  # as under `functools.lru_cache`
            return [type(value), value.__wrapped__]
        raise UndecidableError(f"the code of {printable(module)}.{printable(reduced)} is hidden")

    def _note_library(self, module_name: str | None) -> bool:
        """Return `is_library`, and remember whether the installed packages matter."""
        if not is_library(module_name):
            return False
        self.uses_packages |= str(module_name).partition(".")[0] not in sys.stdlib_module_names
        return True


def _hashed(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _attributes(values: Mapping[str, object]) -> list[object]:
    """Return the names and values of a module or a class."""
    return [(name, values[name]) for name in sorted(values.keys() - _BOOKKEEPING)]


def _global_names(code: CodeType) -> Iterator[str]:
    """Yield the globals that code reads, with those of its inner functions and comprehensions."""
    for step in dis.get_instructions(code):
        if step.opname in _LOADS_OF_GLOBALS:
            yield step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _imported_names(code: CodeType) -> Iterator[str]:
    """Yield the modules that code imports as it runs. A relative name starts with its dots."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):  # the level is loaded two steps before
        if step.opname == "IMPORT_NAME":
            yield "." * level.argval + step.argval


def _installed_packages() -> list[tuple[str, int]]:
    """Return names such as "numpy-2.1.0.dist-info", each with the time of its installation.

    The time shows a user's own package that was changed, and installed with the same version.
    """
    folders = [Path(folder) for folder in sys.path]
    found = [path for folder in folders for path in folder.glob("*-info")]
    return sorted((path.name, path.lstat().st_mtime_ns) for path in found)
