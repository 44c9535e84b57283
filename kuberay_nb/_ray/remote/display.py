"""Running a cell on a host, and describing its value, figures and error for the notebook.

A description holds text, a PNG or a table's cells, and never markup: the kernel makes that.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import io
import linecache
import pprint
import sys
import traceback
from typing import Any

LONGEST_TEXT = 20_000
ROWS = COLUMNS = 20


def run_cell(source: str, name: str, namespace: dict[str, Any]) -> Any:
    """Run source text, and return the value of its last expression, if it ends with one."""
    linecache.cache[name] = (len(source), None, f"{source}\n".splitlines(True), name)
    tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    # sync.py points these names at the new objects when it reloads their module.
    namespace.setdefault("__imported__", set()).update(
        (node.module, alias.name, alias.asname or alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    )
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec", dont_inherit=True), namespace)
    if last is None:
        return None
    value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), namespace)
    return None if source.rstrip().endswith(";") else value


def traceback_of(error: BaseException, skip: int = 0) -> str:
    """An error as Python prints it, from the user's first frame on, or else less `skip` frames."""
    frames = []
    frame = error.__traceback__
    while frame:
        frames.append(frame)
        frame = frame.tb_next
    own = [f for f in frames if f.tb_frame.f_code.co_filename.startswith(("<cell", "<function"))]
    rest = [f for f in frames[skip:] if f.tb_frame.f_globals is not globals()]
    if not own and isinstance(error, SyntaxError):
        rest = []
    first = next(iter(own or rest), None)
    return "".join(traceback.format_exception(type(error), error, first))


def shown(value: Any) -> dict[str, Any]:
    """Describe any value, as JSON."""
    try:
        text = repr(value)
        if isinstance(value, (dict, list, tuple)) and 100 < len(text) < LONGEST_TEXT:
            text = pprint.pformat(value, width=100, compact=True, sort_dicts=False)
    except Exception as error:
        text = f"<{type(value).__name__}, whose repr raised {error!r}>"
    if len(text) > LONGEST_TEXT:
        text = f"{text[:LONGEST_TEXT]}... ({len(text):,} characters in all)"
    description: dict[str, Any] = {"text/plain": text}
    with contextlib.suppress(Exception):  # the text is there to fall back on
        if isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ())):
            description["table"] = _table(value)
        else:
            description["image/png"] = base64.b64encode(_png(value)).decode()
    return description


def figures() -> list[dict[str, Any]]:
    """Describe pyplot's open figures and close them, as a notebook does after each cell."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    return [shown(pyplot.figure(number)) for number in pyplot.get_fignums()] if pyplot else []


def _png(value: Any) -> Any:
    if not hasattr(type(value), "savefig"):
        return value._repr_png_()
    image = io.BytesIO()
    try:
        value.savefig(image, format="png", bbox_inches="tight")
    finally:
        with contextlib.suppress(KeyError, TypeError):  # or `figures` would show it again
            sys.modules["matplotlib.pyplot"].close(value)
    return image.getvalue()


def _table(frame: Any) -> dict[str, Any]:
    """The first and last rows and columns. Each row starts with its label."""
    rows, columns = _ends(frame.shape[0], ROWS), _ends(frame.shape[1], COLUMNS)

    def text(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)[:LONGEST_TEXT]

    def line(row: int) -> list[str]:
        cells = ("…" if at is None else text(frame.iat[row, at]) for at in columns)
        return [text(frame.index[row]), *cells]

    names = ["…" if at is None else text(frame.columns[at]) for at in columns]
    return {
        "columns": [", ".join(str(name) for name in frame.index.names if name), *names],
        "rows": [["…"] * (len(columns) + 1) if row is None else line(row) for row in rows],
        "size": f"{frame.shape[0]:,} rows × {frame.shape[1]:,} columns",
    }


def _ends(count: int, most: int) -> list[int | None]:
    if count <= most:
        return list(range(count))
    return [*range(most // 2), None, *range(count - most // 2, count)]
