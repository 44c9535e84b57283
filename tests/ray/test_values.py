"""Values and functions cross to another process, which may be another Python."""

import collections
import datetime as dt
import decimal
import functools
import importlib.util
import json
import linecache
import math
import os
import pickle
import subprocess
import sys
import uuid
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from kuberay_nb._ray.remote import display, values
from kuberay_nb._ray.remote.values import CannotCross, dumps, loads

# Pythons with NumPy and pandas, to try as hosts beside this one.
OTHERS = os.environ.get("KUBERAY_NB_HOST_PYTHONS", "").split()
BARE = [str(path) for path in Path.home().glob(".pyenv/versions/3.[89].*/bin/python")]
BARE += [str(path) for path in Path.home().glob(".pyenv/versions/3.1[3-9].*/bin/python")]
HOST = """
import runpy, sys
values = runpy.run_path(sys.argv[1])
function, args = values["loads"](sys.stdin.buffer.read(), namespace={"on_host": 7})
sys.stdout.buffer.write(values["dumps"](function(*args)))
"""
Point = collections.namedtuple("Point", "x y")
PLAIN = [
    *(None, True, -(10**5000), 1.5, math.inf, "é\udc80", b"\0", bytearray(b"a"), 1j, range(1, 9)),
    *((1, [2, {3}]), frozenset([1]), {(1, 2): {"bytes": [0, 1]}}, collections.Counter("aab")),
    *(dt.date(2024, 2, 29), dt.time(1, 2), dt.timedelta(-1, 5), dt.datetime(2024, 1, 1, 1)),
    *(dt.datetime.now(dt.timezone.utc), decimal.Decimal("1.10"), uuid.UUID(int=5), Path("a/b")),
]
ARRAYS = [
    *(np.arange(6.0).reshape(2, 3).T, np.zeros((0, 3), "i1"), np.array(3), np.array(["a", "bc"])),
    *(np.array([1], ">i4"), np.array(["2024-01-01"], "M8[D]"), np.array([[1], None], object)),
    *(np.ones(2, [("a", "i4"), ("b", "f2", (2,))]), np.float32(2), np.float64(2), np.bool_(True)),
]
FRAME = pd.DataFrame(
    {
        "float": [1.5, np.nan],
        "text": ["a", None],
        "nullable": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["x", None], ["y", "x"], ordered=True),
        "when": pd.to_datetime(["2024-07-01", None]).tz_localize("Europe/Paris"),
        "took": pd.to_timedelta([1, 2], "s"),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "bin": pd.cut([1, 5], [0, 2, 6]),
        "mixed": [pd.Timestamp("2024-01-01", tz="UTC"), [pd.NA]],
    }
).set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 1)], names=["k", None]))


def call_on(python, function, *args):
    command = [python, "-I", "-c", HOST, values.__file__]
    done = subprocess.run(command, input=dumps((function, args), code=True), capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return loads(done.stdout)


def notebook(source):
    namespace = {"__name__": "__main__"}
    display.run_cell(source, f"<cell {uuid.uuid4()}>", namespace)
    return namespace


def crossed(function, namespace=None):
    return loads(dumps(function, code=True), namespace={} if namespace is None else namespace)


@pytest.mark.parametrize("python", [sys.executable, *BARE])
def test_plain_data_comes_back_the_same(python):
    back = call_on(python, lambda value: value, PLAIN)
    assert back == PLAIN
    assert list(map(type, back)) == list(map(type, PLAIN))


def test_named_tuples_and_time_zones_are_kept():
    when = dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    point = loads(dumps(Point(when, 2)))
    assert (point.x.isoformat(), point.x.tzinfo, point.y) == (when.isoformat(), when.tzinfo, 2)


@pytest.mark.parametrize("python", [sys.executable, *OTHERS])
def test_arrays_and_frames_come_back_the_same(python):
    frames = [FRAME, FRAME.iloc[:0], FRAME[["float", "float"]], FRAME[[]], pd.DataFrame()]
    arrays, back, series = call_on(python, lambda *all: all, ARRAYS, frames, FRAME["when"])
    for got, sent in zip(arrays, ARRAYS, strict=True):
        assert (type(got), got.dtype, repr(got)) == (type(sent), sent.dtype, repr(sent))
    assert arrays[0].flags.writeable
    if python == sys.executable:
        for got, sent in zip(back, frames, strict=True):
            pd.testing.assert_frame_equal(got, sent)
        pd.testing.assert_series_equal(series, FRAME["when"])
    else:  # an older pandas has other types for text and times
        assert [frame.to_csv() for frame in back] == [frame.to_csv() for frame in frames]


def test_bfloat16_is_kept_or_else_widened_exactly(monkeypatch):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    sent = np.array([[1.5, -3e38]], ml_dtypes.bfloat16)
    data = dumps(sent)
    assert loads(data).dtype == sent.dtype
    assert loads(dumps(sent.astype(ml_dtypes.float8_e5m2))).dtype == ml_dtypes.float8_e5m2
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    np.testing.assert_array_equal(loads(data), sent.astype("float32"), strict=True)


class Custom:
    pass


def test_other_objects_need_the_choice_of_both_ends():
    with pytest.raises(CannotCross, match=r"Custom cannot be sent.*allow_pickle=True"):
        dumps({"a": [Custom()]})
    data = dumps([collections.deque([1])], allow_pickle=True)
    with pytest.raises(CannotCross, match="needs allow_pickle"):
        loads(data)
    assert loads(data, allow_pickle=True) == [collections.deque([1])]


@pytest.mark.parametrize("value", [print, os, lambda: 1, functools.partial(max, 1)])
def test_the_kernel_accepts_no_code(value):
    with pytest.raises(CannotCross, match="holds code"):
        loads(dumps([value], code=True))


@pytest.mark.parametrize(
    "tree",
    [
        {"array": [[1], {"bytes": [0, 8]}, {"dtype": ["|O"]}]},
        {"array": [[1], {"bytes": [0, 8]}, "O"]},
        {"record": ["eval", ["1"]]},
        {"namedtuple": ["a(); b", [], []]},
        {"bytes": [0, 9]},
        [{"bytes": [0, 8]}, {"bytes": [0, 8]}],
        {"unheard_of": []},
    ],
)
def test_a_malformed_message_is_refused(tree):
    text = json.dumps(tree).encode()
    with pytest.raises(CannotCross, match="cannot be read"):
        loads(len(text).to_bytes(8, "big") + text + bytes(8))


def test_a_bare_pickle_is_not_a_message():
    with pytest.raises(CannotCross):
        loads(pickle.dumps([1]))


def test_too_large_and_endless_values_say_so(monkeypatch):
    monkeypatch.setattr(values, "MAX_BYTES", 2**20)
    for value in (np.zeros(2**18), "a" * 2**21, [bytes(2**19)] * 3):
        with pytest.raises(CannotCross, match="the limit is 1 MiB"):
            dumps(value)
    endless = []
    endless.append(endless)
    with pytest.raises(CannotCross, match="holds itself"):
        dumps(endless)


NOTEBOOK = '''
import functools, math, xml.dom.minidom
from os.path import basename
SCALE, unused = 3, open

@functools.lru_cache(maxsize=SCALE)
def fib(n: "not evaluated" = 0) -> unused.__class__:
    return n if n < 2 else fib(n - 1) + fib(n - 2)

def adder(n):
    def add(x):
        return x + n, """a
 b"""
    return add

add = adder(5)
twice, thrice = lambda x: x * 2, lambda x: x * 3

def main(x, y=SCALE, *, z=math.sqrt):
    page = xml.dom.minidom.parseString("<a/>").firstChild.tagName
    return [fib(10), add(x), twice(y), thrice(y), z(4), basename("a/b"), page, on_host]
'''


@pytest.mark.parametrize("python", [sys.executable, *BARE])
def test_a_notebook_function_brings_what_it_uses(python):
    main = notebook(NOTEBOOK)["main"]
    assert call_on(python, main, 1) == [55, (6, "a\n b"), 6, 9, 2.0, "b", "a", 7]


def test_a_function_overwrites_no_variable_of_the_host_unless_it_says_global():
    kernel = notebook("w = n = 1\ndef f():\n    global n\n    n += 1\n    return w")
    host = {"w": 10, "n": 10}
    assert crossed(kernel["f"], host)() == 1
    assert (host["w"], host["n"]) == (10, 11)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import threading\nlock = threading.Lock()\nf = lambda: lock", "uses `lock`.*_thread"),
        ("class A: pass\ndef f(): return A()", "f uses `A`.*in a cell on the hosts"),
        ("f = eval('lambda: 1')", "source of <lambda> cannot be found"),
        ("import functools\ndef g(): pass\nf = functools.cache(g)", "no plain function"),
    ],
)
def test_a_function_that_cannot_cross_says_why(source, message):
    with pytest.raises(CannotCross, match=message):
        crossed(notebook(source)["f"])


def test_a_missing_module_is_named(monkeypatch):
    data = dumps(lambda: pd.NA, code=True)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(CannotCross, match="needs the module pandas"):
        loads(data, namespace={})


@pytest.mark.parametrize("python", [each for each in BARE if "/3.8." in each])
def test_syntax_that_the_hosts_lack_is_named(python):
    function = notebook("def f(x):\n    match x:\n        case _: pass")["f"]
    with pytest.raises(RuntimeError, match=r"f cannot run on the hosts' Python 3\.8.*match x"):
        call_on(python, function, 1)


def test_a_traceback_shows_the_lines_of_the_cell_and_of_the_function():
    function = crossed(notebook("\n\ndef f():\n    return 1 / 0")["f"])
    with pytest.raises(ZeroDivisionError) as caught:
        display.run_cell("a = 1\nf()", "<cell 2>", {"f": function})
    linecache.checkcache()
    text = display.traceback_of(caught.value)
    assert '"<cell 2>", line 2, in <module>\n    f()' in text
    assert "line 4, in f\n    return 1 / 0" in text
    assert ".py" not in text


JAX = """
import jax, jax.numpy as jnp, numpy as np, pytest
from kuberay_nb._ray.remote.values import CannotCross, dumps, loads

@jax.jit
def double(x, kind=jnp.bfloat16):
    return (2 * jnp.sum(x)).astype(kind)

sent = dumps((double, jnp.sum, np.add, jnp.arange(3, dtype="bfloat16")), code=True)
assert b"_src" not in sent
function, total, add, array = loads(sent, namespace={})
assert hasattr(function, "lower") and (total, add) == (jnp.sum, np.add)
back = loads(dumps(function(array)))
assert (type(back), back.dtype, back) == (np.ndarray, jnp.bfloat16, 6)
with pytest.raises(CannotCross, match="key_data"):
    dumps(jax.random.key(0))
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")
def test_jax_arrays_and_jitted_functions_cross(tmp_path):
    (tmp_path / "cell.py").write_text(JAX)
    subprocess.run([sys.executable, tmp_path / "cell.py"], check=True)
