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
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_CLOCK = "hour minute second microsecond tzinfo"
# Types that are made again from these attributes, or else from their text.
_RECORDS: dict[str, tuple[Any, str]] = {
    "complex": (complex, "real imag"),
    "range": (range, "start stop step"),
    "slice": (slice, "start stop step"),
    "date": (dt.date, "year month day"),
    "time": (dt.time, _CLOCK),
    "timedelta": (dt.timedelta, "days seconds microseconds"),
    "Fraction": (fractions.Fraction, "numerator denominator"),
    "Decimal": (decimal.Decimal, ""),
    "UUID": (uuid.UUID, ""),
    "PurePosixPath": (pathlib.PurePosixPath, ""),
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
    """Turns a value into JSON, in which `{tag: [parts]}` stands for what `_Reader._tag` makes."""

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
    kind, name = type(value), type(value).__name__
    if kind is _COLLECTIONS.get(name):
        return "collection", name, list(value)
    if kind is _MAPPINGS.get(name) or kind is collections.defaultdict:
        return "mapping", name if name in _MAPPINGS else "dict", list(value), list(value.values())
    if name in _RECORDS and kind is _RECORDS[name][0]:
        fields = [getattr(value, field) for field in _RECORDS[name][1].split()]
        return "record", name, fields or [str(value)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", name, list(value._fields), list(value)
    if isinstance(value, pathlib.PurePath):
        return "path", value.as_posix()
    if kind is dt.datetime:
        return "datetime", value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold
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
    tag = "bfloat16" if value.dtype.name == "bfloat16" else "array"
    return tag, list(value.shape), value.tobytes(), *([value.dtype] if tag == "array" else [])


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
        "NAType": lambda: [],
        "NaTType": lambda: [],
        "Timestamp": lambda: [value.to_datetime64(), value.tzinfo],
        "Timedelta": lambda: [value.to_timedelta64()],
        "Period": lambda: [str(value), value.freqstr],
        "Interval": lambda: [value.left, value.right, value.closed],
    }
    return ("pandas_scalar", name, scalars[name]()) if name in scalars else None


def _column(values: Any) -> Any:
    return values.to_numpy() if _is(values.dtype, "numpy", "dtype") else values.array


class _Variable:
    """A global or enclosing variable that a function reads."""

    def __init__(self, key: Any, value: Any, use: str) -> None:
        self.key, self.value, self.use = key, value, use


def _code_parts(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, types.ModuleType):
        return "import", value.__name__, ""
    if type(value) is functools.partial:
        return "partial", value.func, list(value.args), value.keywords
    if not callable(value):
        return None
    imported = _import_name(value)
    if imported:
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


def _import_name(value: Any) -> tuple[str, str] | None:
    """Where to import it from, by the most public name, since private ones move."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    home = "numpy" if _is(value, "numpy", "ufunc") else getattr(value, "__module__", None) or ""
    public = home.replace("._src", "").split(".")
    for module in [*(".".join(public[: end + 1]) for end in range(len(public))), home]:
        found: Any = sys.modules.get(module) if module != "__main__" else None
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if found is value:
            return module, name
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

    def read(self, node: Any) -> Any:
        if type(node) is list:
            return [self.read(item) for item in node]
        if type(node) is not dict:
            return node
        ((tag, parts),) = node.items()
        if tag in ("import", "partial", "function", "variable") and self.namespace is None:
            raise CannotCross("The value holds code, which is not accepted from a host.")
        if tag == "variable":
            cell = self.cells.setdefault(parts[0], types.CellType())
            if parts[1:]:
                cell.cell_contents = self.read(parts[1])
            return cell
        return getattr(self, f"_make_{tag}")(*self.read(parts))

    def _make_bytes(self, start: int, end: int) -> bytes:
        blob = self.blobs[start:end]
        self.unread -= len(blob)
        if len(blob) != end - start or self.unread < 0:
            raise ValueError("it is cut short")
        return bytes(blob)

    _make_bytearray = bytearray
    _make_path = pathlib.Path

    def _make_int(self, digits: str) -> int:
        return int(digits, 16)

    def _make_collection(self, name: str, items: list[Any]) -> Any:
        return _COLLECTIONS[name](items)

    def _make_mapping(self, name: str, keys: list[Any], items: list[Any]) -> Any:
        return _MAPPINGS[name](dict(zip(keys, items)))

    def _make_record(self, name: str, fields: list[Any]) -> Any:
        return _RECORDS[name][0](*fields)

    def _make_namedtuple(self, name: str, fields: list[str], items: list[Any]) -> Any:
        return _namedtuple(name, tuple(fields))(*items)

    def _make_datetime(self, text: str, zone: Any, fold: int) -> dt.datetime:
        return dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)

    def _make_zone(self, name: str | None, offset: Any) -> Any:
        if offset is not None:
            return dt.timezone(offset)
        if sys.version_info < (3, 9):  # noqa: UP036
            return _library("dateutil.tz").gettz(name)
        return _library("zoneinfo").ZoneInfo(name)

    def _make_dtype(self, description: Any) -> Any:
        return _library("numpy.lib.format").descr_to_dtype(description)

    def _make_ml_dtype(self, name: str) -> Any:
        _library("ml_dtypes")  # teaches NumPy the names
        return _library("numpy").dtype(name)

    def _make_array(self, shape: list[int], data: bytes, dtype: Any) -> Any:
        np = _library("numpy")
        # frombuffer refuses a dtype that holds objects, whose bytes would be read as pointers.
        return (np.frombuffer(data, dtype) if data else np.empty(0, dtype)).reshape(shape).copy()

    def _make_bfloat16(self, shape: list[int], data: bytes) -> Any:
        try:
            return self._make_array(shape, data, self._make_ml_dtype("bfloat16"))
        except CannotCross:  # it is the upper half of a float32
            halves = self._make_array(shape, data, "uint16")
            return (halves.ravel().astype("uint32") << 16).view("float32").reshape(shape)

    def _make_scalar(self, array: Any) -> Any:
        return array[()]

    def _make_objects(self, shape: list[int], items: list[Any]) -> Any:
        array = _library("numpy").empty(len(items), object)
        for at, item in enumerate(items):
            array[at] = item
        return array.reshape(shape)

    def _make_frame(self, columns: list[Any], index: Any, names: Any) -> Any:
        series = {at: self._make_series(column, None, None) for at, column in enumerate(columns)}
        frame = _library("pandas").DataFrame(series, index=range(len(index)))
        frame.index, frame.columns = index, names
        return frame

    def _make_series(self, column: Any, index: Any, name: Any) -> Any:
        kept = object if column.dtype == object else None  # or pandas would guess another
        return _library("pandas").Series(column, index=index, name=name, dtype=kept)

    def _make_index(self, column: Any, name: Any) -> Any:
        kept = object if getattr(column, "dtype", None) == "object" else None
        return _library("pandas").Index(column, name=name, dtype=kept, tupleize_cols=False)

    def _make_levels(self, levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
        return _library("pandas").MultiIndex(levels=levels, codes=codes, names=names)

    def _make_categorical(self, codes: Any, categories: Any, ordered: bool) -> Any:
        return _library("pandas").Categorical.from_codes(codes, categories, ordered)

    def _make_instants(self, utc: Any, zone: Any) -> Any:
        return _library("pandas").DatetimeIndex(utc, tz="UTC").tz_convert(_zone_name(zone)).array

    def _make_extension(self, items: list[Any], dtype: str) -> Any:
        pd, objects = _library("pandas"), self._make_objects([len(items)], items)
        if dtype == "str" and int(pd.__version__.split(".")[0]) < 3:
            return objects
        return pd.array(objects, dtype=dtype)

    def _make_pandas_scalar(self, name: str, parts: list[Any]) -> Any:
        pd = _library("pandas")
        if name == "Timestamp" and parts[1]:
            return pd.Timestamp(parts[0]).tz_localize("UTC").tz_convert(_zone_name(parts[1]))
        makers = {"NAType": lambda: pd.NA, "NaTType": lambda: pd.NaT, "Period": pd.Period}
        makers.update(Timestamp=pd.Timestamp, Timedelta=pd.Timedelta, Interval=pd.Interval)
        return makers[name](*(parts[:1] if name == "Timestamp" else parts))

    def _make_pickle(self, data: bytes, python: str) -> Any:
        if not self.allow_pickle:
            raise CannotCross("The value is pickled, which needs allow_pickle=True.")
        if python != _PYTHON and b"cloudpickle" in data:  # it holds bytecode, which would crash
            raise CannotCross(
                f"A class or function pickled by Python {python} cannot be read by {_PYTHON}. "
                "Define it in a file under working_dir, and import it at both ends."
            )
        return pickle.loads(data)

    def _make_import(self, module: str, name: str) -> Any:
        return functools.reduce(getattr, filter(None, name.split(".")), _library(module))

    def _make_partial(self, function: Any, args: list[Any], keywords: Any) -> Any:
        return functools.partial(function, *args, **keywords)

    def _make_function(self, parts: Any, defaults: Any, keywords: Any, again: Any = None) -> Any:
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
        for decorator in reversed(self._make_function(again, None, None)() if again else []):
            function = decorator(function)
        return function


@functools.lru_cache(maxsize=256)
def _namedtuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)  # checks that they are only names


def _zone_name(zone: Any) -> Any:
    return getattr(zone, "key", zone)  # pandas before 1.5 takes no ZoneInfo


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise CannotCross(
            f"The value needs the module {error.name}, which the receiving Python {_PYTHON} lacks. "
            "Install it there. Hosts also import from working_dir, and install runtime_env's pip."
        ) from None
