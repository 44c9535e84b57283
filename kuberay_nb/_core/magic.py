"""The `%%on` cell magic. Importing kuberay_nb loads this file, so it imports little."""

from __future__ import annotations

import sys
import zlib
from typing import Any


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_name(source: str) -> str:
    """What tracebacks and stacks call this source: the notebook's cell number, and a checksum.

    The hosts look source lines up by this name, and a restarted kernel uses its numbers again.
    """
    number = f" {len(shell.history_manager.input_hist_raw) - 1}" if (shell := _shell()) else ""
    return f"<cell{number} #{zlib.crc32(source.encode(errors='replace')) >> 8:06x}>"


def register() -> None:
    """Give the running IPython, if there is one, the magic."""
    if (shell := _shell()) is None:
        return
    from IPython.core.error import UsageError
    from IPython.core.magic import no_var_expand

    def on(line: str, cell: str) -> None:
        """Run this cell on hosts: `%%on hosts`, or any expression, such as `%%on hosts[0]`."""
        example = 'Run `hosts = cluster.hosts("tpu")`, then start a cell with `%%on hosts`.'
        try:
            hosts = shell.ev(line)
        except (NameError, SyntaxError) as error:
            why = error.args[0] if line.strip() else "it names none"
            raise UsageError(f"%%on cannot find the hosts: {why}. {example}") from None
        if not hasattr(type(hosts), "_run_cell"):
            raise UsageError(f"%%on needs hosts, not {type(hosts).__name__}. {example}")
        hosts._run_cell(f"\n{cell}")  # the line of %%on is line 1

    shell.register_magic_function(no_var_expand(on), "cell")
