"""A hash of a user's code and of the values that it uses, so that an edit never goes unnoticed.

Installed libraries count by name and version, and Shardmill's own classes by their settings.
"""

import copyreg
import dis
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import apache_beam as beam
import numpy as np
import xxhash

_OWN_PACKAGES = ("beam_jobs", "shardmill", "transforms")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# What Beam and the engine keep on a transform, and what Python keeps on a class.
_NOT_STATE = {"pipeline", "side_inputs", "_label", "_user_label", "_type_hints", "_resource_hints"}
_NOT_CODE = {"__dict__", "__doc__", "__firstlineno__", "__module__", "__weakref__", "_abc_impl"}
_MAX_DEPTH = 60


def code_hash(*transforms: object, without: Collection[str] = ()) -> str:
    """Hashes the user's functions and classes among the transforms and their settings.

    `without` names settings of the first transform that are left out.
    """
    hasher = _Hasher()
    for number, transform in enumerate(transforms):
        is_own = _is_own(type(transform).__module__)
        hasher.add(type(transform))
        for name, value in sorted(attributes(transform).items()):
            # Our own transforms' plain settings are in the manifest already.
            is_setting = is_own and (name.startswith("_") or _is_data(value))
            if not is_setting and not (number == 0 and name in without):
                hasher.add([name, value])
    return hasher.digest.hexdigest()


def attributes(instance: object) -> dict[str, Any]:
    """An object's own attributes, those in slots too."""
    found = dict(getattr(instance, "__dict__", {}))
    for kind in type(instance).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(instance, name):
                found[name] = getattr(instance, name)
    return {name: value for name, value in found.items() if name not in _NOT_STATE}


class _Hasher:
    def __init__(self) -> None:
        self.digest = xxhash.xxh3_128()
        self._open: list[int] = []  # the objects being hashed, to stop at a cycle
        self._done: set[object] = set()  # functions and classes

    def add(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.digest.update(value if type(value) is bytes else ascii(value).encode())
            self.digest.update(b";")
        elif id(value) not in self._open and len(self._open) < _MAX_DEPTH:
            self._open.append(id(value))
            self.digest.update(b"(")
            for part in self._parts(value):
                self.add(part)
            self.digest.update(b")")
            self._open.pop()

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, list | tuple | Mapping):
            if not _is_installed(type(value).__module__):
                yield type(value), attributes(value) or None
            yield from value.items() if isinstance(value, Mapping) else value
            if isinstance(value, defaultdict):
                yield value.default_factory
        elif isinstance(value, Set):  # whose order differs from one process to the next
            yield from sorted(map(_hash_alone, value))
        elif isinstance(value, np.ndarray):
            yield str(value.dtype), value.shape
            yield value.tolist() if value.dtype.hasobject else value.tobytes()
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_consts, value.co_names, value.co_varnames
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif isinstance(value, property | cached_property | staticmethod | classmethod):
            yield [getattr(value, name, None) for name in ("fget", "func", "__func__")]
        elif isinstance(value, ModuleType):
            yield value.__name__, _version(value.__name__)
        elif isinstance(value, FunctionType | type):
            yield from self._definition(value)
        else:
            yield type(value)
            yield _state(value)

    def _definition(self, value: FunctionType | type) -> Iterator[Any]:
        yield value.__qualname__
        if isinstance(value, FunctionType):  # a library's decorator may hold the user's function
            yield from () if _is_own(value.__module__) else _enclosed(value)
        if _is_installed(value.__module__):
            yield value.__module__.partition(".")[0], _version(value.__module__)
        elif value not in self._done:
            self._done.add(value)
            if isinstance(value, type):
                yield value.__bases__
                yield {n: v for n, v in vars(value).items() if _is_defined(n, v)}
            else:
                yield value.__code__, value.__defaults__, value.__kwdefaults__
                yield from _globals_used(value)
                yield from _imported_inside(value)


def _hash_alone(value: Any) -> str:
    hasher = _Hasher()
    hasher.add(value)
    return hasher.digest.hexdigest()


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions and classes too."""
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _instructions(const)


def _globals_used(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that it names, and the attributes that it names of the user's own modules."""
    named = [each for each in _instructions(function.__code__) if each.opcode in dis.hasname]
    names = {each.argval for each in named}
    loaded = {each.argval for each in named if each.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in loaded & function.__globals__.keys()}
    yield from sorted(found.items())
    values, seen = [*(found[name] for name in sorted(found)), *_enclosed(function)], set()
    for value in values:  # which grows, to reach package.module.function
        if isinstance(value, ModuleType) and not (value in seen or _is_installed(value.__name__)):
            seen.add(value)
            for name in sorted(names & vars(value).keys()):
                values.append(vars(value)[name])
                yield name, values[-1]


def _imported_inside(function: FunctionType) -> Iterator[bytes]:
    """The source of the user's own modules that a function imports when it runs."""
    code, package = list(_instructions(function.__code__)), function.__globals__.get("__package__")
    # Two instructions before an import comes its number of leading dots.
    pairs = zip(code, code[2:], strict=False)
    names = {
        package or "" if dots.argval else i.argval for dots, i in pairs if i.opname == "IMPORT_NAME"
    }
    for top in sorted({name.partition(".")[0] for name in names} - sys.stdlib_module_names - {""}):
        with suppress(ImportError, ValueError):  # it may exist only on the workers
            if _is_own(top) or not (spec := find_spec(top)):
                continue
            for place in spec.submodule_search_locations or filter(None, [spec.origin]):
                if not place.startswith(_library_folders()):
                    paths = [Path(place)] if place.endswith(".py") else Path(place).rglob("*.py")
                    yield from (path.read_bytes() for path in sorted(paths))


def _is_defined(name: str, value: Any) -> bool:
    """Whether a class's author wrote this attribute. Dataclasses and Beam add their own."""
    if name.startswith("__"):
        code = getattr(value, "__code__", None)
        return code is not None and not code.co_qualname.startswith("__create_fn__")
    return name not in _NOT_CODE and name not in _NOT_STATE


def _state(value: Any) -> Any:
    """What pickle would save. A lock or a connection has nothing that decides a result."""
    if isinstance(value, beam.PTransform):
        return sorted(attributes(value).items())
    if hasattr(value, "__array__") and hasattr(value, "shape"):  # a tensor pickles its address
        with suppress(Exception):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            return array, getattr(value, "axes", None)  # the index and columns, in pandas
    with suppress(Exception):
        registered = copyreg.dispatch_table.get(type(value))
        saved = registered(value) if registered else value.__reduce_ex__(4)
        if isinstance(saved, str):
            return saved, getattr(value, "__wrapped__", None)
        return [list(part) if isinstance(part, Iterator) else part for part in saved[1:]]
    return None


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return type(value) in _PLAIN or hasattr(value, "__fspath__")


def _is_own(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _OWN_PACKAGES


@cache
def _is_installed(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if _is_own(top) or top in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return top != "__main__" and path.startswith(_library_folders())


def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("purelib"), *site.getsitepackages(), site.getusersitepackages())


def _version(module: str) -> str:
    top = module.partition(".")[0]
    return "" if _is_own(top) else str(getattr(sys.modules.get(top), "__version__", ""))
