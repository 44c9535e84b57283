"""How values and functions cross between the kernel and a host. Both ends run this file.

A message is a JSON tree followed by the bytes of its arrays. It names nothing private to a Python
or a library, so the ends' versions may differ, and reading it calls only the constructors listed
here. Functions cross as source text, and only a reader that gives a `namespace` accepts them.
"""

# ruff: noqa: B905  (Python 3.8)
from __future__ import annotations

import ast
import collections
import datetime as dt
import decimal
import dis
import fractions
import functools
import hashlib
import importlib
import inspect
import json
import linecache
import pathlib
import pickle
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

MAX_BYTES = 256 * 2**20
_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
_AS_IN_JSON = {type(None), bool, float, str}
_CODE_TAGS = ("import", "partial", "function", "variable")
# Types that are made again from their items, their pairs, their text, or the attributes named.
_PLAIN: dict[Any, str] = {
    **dict.fromkeys((tuple, set, frozenset), "items"),
    **dict.fromkeys((dict, collections.OrderedDict, collections.Counter), "pairs"),
    **dict.fromkeys((decimal.Decimal, uuid.UUID, pathlib.PurePosixPath), "text"),
    **dict.fromkeys((range, slice), "start stop step"),
    complex: "real imag",
    fractions.Fraction: "numerator denominator",
    dt.date: "year month day",
    dt.time: "hour minute second microsecond tzinfo",
    dt.timedelta: "days seconds microseconds",
}


class CannotCross(ValueError):
    """A value cannot be sent or received. The message says why, and what to do."""


def dumps(value: Any, *, code: bool = False, allow_pickle: bool = False) -> bytes:
    """Write a value. With `code`, it may hold functions, modules and importable classes."""
    writer = _Writer(code, allow_pickle)
    try:
        tree = json.dumps(writer.write(value), separators=(",", ":")).encode()
    except RecursionError:
        raise CannotCross("The value holds itself, or is nested too deeply, to be sent.") from None
    _check_size(len(tree) + writer.size)
    return b"".join([len(tree).to_bytes(8, "big"), tree, *writer.blobs])


def loads(data: bytes, *, namespace: Any = None, allow_pickle: bool = False) -> Any:
    """Read a value. Functions are refused unless there is a `namespace` to be their globals."""
    _check_size(len(data) - 8)
    end = 8 + int.from_bytes(data[:8], "big")
    try:
        reader = _Reader(memoryview(data)[end:], namespace, allow_pickle)
        return reader.read(json.loads(bytes(data[8:end])))
    except CannotCross:
        raise
    except Exception as error:
        raise CannotCross(f"The value cannot be read: {type(error).__name__}: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CannotCross(
            f"The value takes {size / 2**20:,.1f} MiB or more, and the limit is {MAX_BYTES >> 20} "
            "MiB. Send a part of it, or use a file: upload, download or a bucket."
        )


def _is(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that nobody has used."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class _Writer:
    """Turns a value into JSON, in which `{tag: [parts]}` stands for what `_Reader` makes."""

    def __init__(self, code: bool, allow_pickle: bool) -> None:
        self.code, self.allow_pickle = code, allow_pickle
        self.blobs: list[bytes] = []
        self.size = 0
        self.variables: dict[Any, int] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_IN_JSON or (kind is int and value.bit_length() < 64):
            return value
        if kind is list:
            return [self.write(item) for item in value]
        if kind is bytes:
            _check_size(self.size + len(value))
            self.blobs.append(value)
            self.size += len(value)
            return {"bytes": [self.size - len(value), self.size]}
        if kind is _Variable:
            return self._variable(value)
        tag, *parts = (
            _plain_parts(value)
            or _array_parts(value)
            or _pandas_parts(value)
            or (self.code and _code_parts(value))
            or self._pickled(value)
        )
        return {tag: self.write(parts)}

    def _variable(self, variable: _Variable) -> Any:
        """Each is written once, so that functions may call themselves and each other."""
        if variable.key in self.variables:
            return {"variable": [self.variables[variable.key]]}
        number = self.variables[variable.key] = len(self.variables)
        try:
            return {"variable": [number, self.write(variable.value)]}
        except CannotCross as error:
            raise CannotCross(f"{variable.use}. {error}") from None

    def _pickled(self, value: Any) -> tuple[Any, ...]:
        what = f"A value of type {type(value).__module__}.{type(value).__qualname__}"
        if self.code and hasattr(value, "__qualname__"):
            what = f"{value.__qualname__}, which is no plain function and cannot be imported,"
        if not self.allow_pickle:
            instead = "Make it in a cell on the hosts" if self.code else "Convert it on the host"
            raise CannotCross(
                f"{what} cannot be sent: only plain data, arrays and DataFrames cross. {instead}, "
                "or use cluster.hosts(..., allow_pickle=True), which lets the cluster run code in "
                "this kernel."
            )
        try:
            pickler = importlib.import_module("ray.cloudpickle")
        except ImportError:
            pickler = pickle
        try:
            return "pickle", pickler.dumps(value, protocol=4), _PYTHON
        except Exception as error:
            raise CannotCross(f"{what} cannot be pickled: {error}") from None


def _plain_parts(value: Any) -> tuple[Any, ...] | None:
    kind = dict if type(value) is collections.defaultdict else type(value)
    name, form = kind.__name__, _PLAIN.get(kind)
    if form == "pairs":
        return "mapping", name, list(value), list(value.values())
    if form in ("items", "text"):
        return name, list(value) if form == "items" else str(value)
    if form:
        return name, *(getattr(value, field) for field in form.split())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", name, list(value._fields), list(value)
    if isinstance(value, pathlib.PurePath):
        return "path", value.as_posix()
    if kind is dt.datetime:
        return "datetime", *value.timetuple()[:6], value.microsecond, value.tzinfo, value.fold
    if isinstance(value, dt.tzinfo):
        zone = getattr(value, "key", None) or getattr(value, "zone", None)
        offset = value.utcoffset(None)
        return ("zone", zone, offset) if zone or offset is not None else None
    if kind is bytearray:
        return "bytearray", bytes(value)
    return ("int", hex(value)) if kind is int else None


def _array_parts(value: Any) -> tuple[Any, ...] | None:
    np: Any = sys.modules.get("numpy")
    if _is(value, "jax", "Array"):
        value = _from_jax(value, np)
    if _is(value, "numpy", "dtype"):
        if value.type.__module__.startswith("ml_dtypes"):
            return "ml_dtype", value.name
        return "dtype", np.lib.format.dtype_to_descr(value)
    if _is(value, "numpy", "generic"):
        return "scalar", np.asarray(value)
    if np is None or type(value) not in (np.ndarray, np.memmap):
        return None
    if value.dtype.kind in "OT":
        return "objects", list(value.shape), list(value.flat)
    if value.dtype.hasobject:
        return None
    _check_size(value.nbytes)
    if value.dtype.name == "bfloat16":
        return "bfloat16", list(value.shape), value.tobytes()
    return "array", list(value.shape), value.tobytes(), value.dtype


def _from_jax(array: Any, np: Any) -> Any:
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise CannotCross(
            "This JAX array is spread over several hosts, and none has all of it. Send "
            "jax.experimental.multihost_utils.process_allgather(x, tiled=True), or this host's "
            "parts: [shard.data for shard in x.addressable_shards]."
        )
    try:
        _check_size(array.nbytes)
        return np.asarray(array)
    except (TypeError, RuntimeError) as error:  # a random key, or a donated array
        raise CannotCross(f"This JAX array cannot be sent: {error}") from None


def _pandas_parts(value: Any) -> tuple[Any, ...] | None:
    if not type(value).__module__.startswith("pandas"):
        return None
    pd, name = sys.modules["pandas"], type(value).__name__
    if name == "DataFrame":
        columns = [_column(value.iloc[:, at]) for at in range(value.shape[1])]
        return "frame", columns, value.index, value.columns
    if name == "Series":
        return "series", _column(value), value.index, value.name
    if name == "MultiIndex":
        return "levels", list(value.levels), list(value.codes), list(value.names)
    if name == "RangeIndex":
        return "index", range(value.start, value.stop, value.step), value.name
    if isinstance(value, pd.Index):
        return "index", _column(value), value.name
    if name == "Categorical":
        return "categorical", value.codes, value.categories, bool(value.ordered)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        if getattr(value.dtype, "tz", None):
            return "instants", pd.DatetimeIndex(value).tz_convert(None).to_numpy(), value.dtype.tz
        return "extension", value.astype(object).tolist(), str(value.dtype)
    scalars: dict[str, Any] = {
        "NAType": list,
        "NaTType": list,
        "Timestamp": lambda: [value.to_datetime64(), value.tzinfo],
        "Timedelta": lambda: [value.to_timedelta64()],
        "Period": lambda: [str(value), value.freqstr],
        "Interval": lambda: [value.left, value.right, value.closed],
    }
    return (name, *scalars[name]()) if name in scalars else None


def _column(values: Any) -> Any:
    return values.to_numpy() if _is(values.dtype, "numpy", "dtype") else values.array


class _Variable:
    """A global or enclosing variable that a function reads."""

    def __init__(self, key: Any, value: Any, use: str) -> None:
        self.key, self.value, self.use = key, value, use


def _code_parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, types.ModuleType):
        return "import", value.__name__
    if type(value) is functools.partial:
        return "partial", value.func, list(value.args), value.keywords
    if not callable(value):
        return None
    if imported := _import_name(value):
        return "import", *imported
    layers = [value]
    while hasattr(layers[-1], "__wrapped__") and len(layers) < 20:
        layers.append(layers[-1].__wrapped__)
    function = layers[-1]
    if not inspect.isfunction(function):
        return None
    text, line, decorators = _source(function.__code__, function.__code__.co_filename)
    parts = _function_parts(function, text, line, function.__code__.co_name)
    if value is function:
        return "function", parts, function.__defaults__, function.__kwdefaults__
    # What a decorator such as jax.jit made cannot cross, so the host decorates the function again.
    if len(layers) - 1 > len(decorators) or function.__globals__.get(parts[0]) is not value:
        return None
    again = _function_parts(function, f"(lambda: [{', '.join(decorators)}])", line, "<lambda>")
    return "function", parts, function.__defaults__, function.__kwdefaults__, again


def _import_name(value: Any) -> tuple[str, ...] | None:
    """Where to import it from, by the most public name, since private ones move."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    home = "numpy" if _is(value, "numpy", "ufunc") else getattr(value, "__module__", None) or ""
    public = home.replace("._src", "").split(".")
    for module in [*(".".join(public[: end + 1]) for end in range(len(public))), home]:
        found: Any = sys.modules.get(module) if module != "__main__" else None
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if found is value:
            return module, *name.split(".")
    return None


def _function_parts(function: Any, text: str, line: int, name: str) -> list[Any]:
    """A function's source, with the variables and the submodules that it reads."""
    known = {key: (id(function.__globals__), item) for key, item in function.__globals__.items()}
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            known[key] = id(cell), cell.cell_contents
        except ValueError:  # not yet assigned
            known.pop(key, None)
    names = set(_names_in(_compile(name, text, line, ())))
    used = _compile(name, text, line, tuple(sorted(names & set(known)))).co_freevars
    variables = {
        key: _Variable((known[key][0], key), known[key][1], f"{function.__name__} uses `{key}`")
        for key in used
    }
    modules = [v.value.__name__ for v in variables.values() if inspect.ismodule(v.value)]
    for module in modules:  # grows, since `import a.b.c` binds only `a`
        modules += [f"{module}.{part}" for part in names if f"{module}.{part}" in sys.modules]
    return [name, text, line, variables, modules]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


@functools.lru_cache(maxsize=256)
def _source(code: types.CodeType, file: str) -> tuple[str, int, list[str]]:
    """A function's text without decorators, its first line's number, and the decorators."""
    lines = linecache.getlines(file)
    try:
        nodes: list[Any] = list(ast.walk(ast.parse("".join(lines))))
    except SyntaxError:
        nodes = []
    found = []
    for node in nodes:
        name = "<lambda>" if isinstance(node, ast.Lambda) else getattr(node, "name", None)
        decorators = getattr(node, "decorator_list", [])
        if name == code.co_name and [*decorators, node][0].lineno == code.co_firstlineno:
            text = "".join(lines[node.lineno - 1 : node.end_lineno])
            if name == "<lambda>":
                text = f"({ast.get_source_segment(''.join(lines), node)})"
            found.append((text, node.lineno, [ast.unparse(each) for each in decorators]))
    if len(found) > 1:  # lambdas on one line
        rivals = {_steps(_compile("<lambda>", *f[:2], code.co_freevars)): f for f in found}
        found = [rivals[_steps(code)]] if _steps(code) in rivals else []
    if not found:
        raise CannotCross(
            f"The source of {code.co_name} cannot be found, and functions cross as source. Define "
            "it with `def` in a file or in an ordinary cell, or pass its text to `run`."
        )
    return found[0]


def _steps(code: types.CodeType) -> str:
    """What a function does, less what depends on the code around it."""
    steps = [
        (step.opname.replace("METHOD", "ATTR"), step.argval)
        for step in dis.get_instructions(code)
        if step.opname != "PUSH_NULL" and step.opcode not in dis.hasjrel
    ]
    inner = [(op, _steps(arg) if inspect.iscode(arg) else arg) for op, arg in steps]
    return repr((code.co_varnames, inner))


@functools.lru_cache(maxsize=256)
def _compile(name: str, text: str, line: int, variables: tuple[str, ...]) -> types.CodeType:
    """A function's code, with `variables` in its closure. Nothing is run."""
    file = f"<function {name.strip('<>')} {hashlib.sha256(text.encode()).hexdigest()[:6]}>"
    file = file if line == 1 else f"{file[:-1]}:{line}>"
    linecache.cache[file] = (len(text), None, ["\n"] * (line - 1) + text.splitlines(True), file)
    is_indented = text[0].isspace()
    tree: Any = ast.parse("if 1:\n" * is_indented + text, file)
    ast.increment_lineno(tree, line - 1 - is_indented)
    scope = f"global {name}" if name.isidentifier() and name not in variables else "pass"
    outer: Any = ast.parse(f"def __outer__({', '.join(variables)}): {scope}")
    outer.body[0].body += tree.body[0].body if is_indented else tree.body
    code: types.CodeType = compile(outer, file, "exec", dont_inherit=True)
    while True:
        code = [inner for inner in code.co_consts if inspect.iscode(inner)][-1]
        if code.co_name == name:
            return code


class _Reader:
    def __init__(self, blobs: memoryview, namespace: Any, allow_pickle: bool) -> None:
        self.blobs, self.namespace, self.allow_pickle = blobs, namespace, allow_pickle
        self.cells: dict[int, Any] = {}
        self.unread = len(blobs)
        own = {"bytes": self._bytes, "pickle": self._unpickled, "function": self._function}
        self.makers: dict[str, Any] = {**_MAKERS, **own}

    def read(self, node: Any) -> Any:
        if type(node) is list:
            return [self.read(item) for item in node]
        if type(node) is not dict:
            return node
        ((tag, parts),) = node.items()
        if tag in _CODE_TAGS and self.namespace is None:
            raise CannotCross("The value holds code, which is not accepted from a host.")
        if tag == "variable":
            cell = self.cells.setdefault(parts[0], types.CellType())
            if parts[1:]:
                cell.cell_contents = self.read(parts[1])
            return cell
        return self.makers[tag](*self.read(parts))

    def _bytes(self, start: int, end: int) -> bytes:
        blob = self.blobs[start:end]
        self.unread -= len(blob)
        if len(blob) != end - start or self.unread < 0:
            raise ValueError("it is cut short")
        return bytes(blob)

    def _unpickled(self, data: bytes, python: str) -> Any:
        if not self.allow_pickle:
            raise CannotCross("The value is pickled, which needs allow_pickle=True.")
        if python != _PYTHON and b"cloudpickle" in data:  # it holds bytecode, which would crash
            raise CannotCross(
                f"A class or function pickled by Python {python} cannot be read by {_PYTHON}. "
                "Define it in a file under working_dir, and import it at both ends."
            )
        return pickle.loads(data)

    def _function(self, parts: Any, defaults: Any, keywords: Any, again: Any = None) -> Any:
        # The kernel's variables are in the closure, so that they overwrite none of the host's.
        name, text, line, cells, modules = parts
        for module in modules:
            _library(module)
        try:
            code = _compile(name, text, line, tuple(cells))
        except SyntaxError as error:
            raise CannotCross(
                f"{name} cannot run on the hosts' Python {_PYTHON}: {error.msg}, in "
                f"`{(error.text or '').strip()}`. Write it for that version, or change the image."
            ) from None
        closure = tuple(cells[key] for key in code.co_freevars)
        function = types.FunctionType(code, self.namespace, name, defaults, closure)
        function.__kwdefaults__, function.__qualname__ = keywords, name
        for decorator in reversed(self._function(again, None, None)() if again else []):
            function = decorator(function)
        return function


@functools.lru_cache(maxsize=256)
def _namedtuple(name: str, *fields: str) -> Any:
    return collections.namedtuple(name, fields, rename=True)  # checks that they are only names


def _zone(name: str | None, offset: Any) -> Any:
    if offset is not None:
        return dt.timezone(offset)
    if sys.version_info < (3, 9):  # noqa: UP036
        return _library("dateutil.tz").gettz(name)
    return _library("zoneinfo").ZoneInfo(name)


def _ml_dtype(name: str) -> Any:
    _library("ml_dtypes")  # teaches NumPy the names
    return _library("numpy").dtype(name)


def _array(shape: list[int], data: bytes, dtype: Any) -> Any:
    np = _library("numpy")
    # frombuffer refuses a dtype that holds objects, whose bytes would be read as pointers.
    return (np.frombuffer(data, dtype) if data else np.empty(0, dtype)).reshape(shape).copy()


def _bfloat16(shape: list[int], data: bytes) -> Any:
    try:
        return _array(shape, data, _ml_dtype("bfloat16"))
    except CannotCross:  # it is the upper half of a float32
        return (_array([-1], data, "uint16").astype("uint32") << 16).view("float32").reshape(shape)


def _objects(shape: list[int], items: list[Any]) -> Any:
    array = _library("numpy").empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return array.reshape(shape)


def _frame(columns: list[Any], index: Any, names: Any) -> Any:
    series = {at: _labelled("Series", column) for at, column in enumerate(columns)}
    frame = _pandas().DataFrame(series, index=range(len(index)))
    frame.index, frame.columns = index, names
    return frame


def _labelled(kind: str, column: Any, **options: Any) -> Any:
    """A Series or an Index. For objects, pandas would guess another type."""
    kept = object if getattr(column, "dtype", None) == "object" else None
    return getattr(_pandas(), kind)(column, dtype=kept, **options)


def _extension(items: list[Any], dtype: str) -> Any:
    objects, is_old = _objects([len(items)], items), int(_pandas().__version__.split(".")[0]) < 3
    return objects if dtype == "str" and is_old else _pandas().array(objects, dtype=dtype)


def _in_zone(utc: Any, zone: Any) -> Any:
    name = getattr(zone, "key", zone)  # pandas before 1.5 takes no ZoneInfo
    return utc.tz_localize("UTC").tz_convert(name) if zone else utc


def _pandas() -> Any:
    return _library("pandas")


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise CannotCross(
            f"The value needs the module {error.name}, which the receiving Python {_PYTHON} lacks. "
            "Install it there. Hosts also import from working_dir, and install runtime_env's pip."
        ) from None


_TYPES = {kind.__name__: kind for kind in (*_PLAIN, bytearray)}
# All that a message can have made, by tag.
_MAKERS: dict[str, Any] = {
    **_TYPES,
    "mapping": lambda name, keys, items: _TYPES[name](dict(zip(keys, items))),
    "namedtuple": lambda name, fields, items: _namedtuple(name, *fields)(*items),
    "int": lambda digits: int(digits, 16),
    "path": pathlib.Path,
    "datetime": lambda *fields: dt.datetime(*fields[:-1], fold=fields[-1]),
    "zone": _zone,
    "dtype": lambda description: _library("numpy.lib.format").descr_to_dtype(description),
    "ml_dtype": _ml_dtype,
    "array": _array,
    "bfloat16": _bfloat16,
    "objects": _objects,
    "scalar": lambda array: array[()],
    "frame": _frame,
    "series": lambda column, index, name: _labelled("Series", column, index=index, name=name),
    "index": lambda column, name: _labelled("Index", column, name=name, tupleize_cols=False),
    "levels": lambda levels, codes, names: _pandas().MultiIndex(levels, codes, names=names),
    "categorical": lambda *parts: _pandas().Categorical.from_codes(*parts),
    "instants": lambda utc, zone: _in_zone(_pandas().DatetimeIndex(utc), zone).array,
    "extension": _extension,
    "NAType": lambda: _pandas().NA,
    "NaTType": lambda: _pandas().NaT,
    "Timestamp": lambda utc, zone: _in_zone(_pandas().Timestamp(utc), zone),
    "Timedelta": lambda span: _pandas().Timedelta(span),
    "Period": lambda *parts: _pandas().Period(*parts),
    "Interval": lambda *parts: _pandas().Interval(*parts),
    "import": lambda module, *names: functools.reduce(getattr, names, _library(module)),
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
}
