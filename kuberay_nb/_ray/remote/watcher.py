"""The `sitecustomize` by which a job's Python processes can be asked for their stacks.

A thread sleeps on a pipe, and answers into an unlinked file, whose name says how to reach it.
`ask_stacks.py` opens both through /proc, which takes the same user and no other right. It runs at
the start of every Python, so it imports next to nothing. In a driver, it also starts
`ledger.py`, and it lets a JAX program that has failed end at once.
"""

from __future__ import annotations

import _io
import _sitebuiltins
import _thread
import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Ignored by default, so it harms no process that has lost its handler.
SIGURG = 23
EXIT_HANDLERS_SECONDS = 30
LEDGER, LEDGER_FILE = "<source of ledger>", "<kuberay-nb ledger>"
_open: list[tuple[int, int]] = []
_exit, _main_thread = sys.exit, _thread.get_ident()
_exit_code, _failed_with = None, 0


def answer(questions: int, answers: int, inode: int, started: _thread.LockType) -> None:
    signals = __import__("_signal")
    signals.pthread_sigmask(signals.SIG_BLOCK, signals.valid_signals() - {SIGURG})
    os.write(answers, b"%d\n" % _thread.get_native_id())
    started.release()
    while os.read(questions, 512) and os.fstat(answers).st_ino == inode:
        os.write(answers, described().encode(errors="replace"))


def described() -> str:
    """The other threads' stacks, as faulthandler writes them."""
    lines: list[str] = []
    for thread, top in sys._current_frames().items():
        if thread != _thread.get_ident():
            own, frame = [f"Thread {thread:#x}"], top
            while frame:
                code = frame.f_code
                own.append(f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}')
                frame = frame.f_back  # type: ignore[assignment]
            if not any(f'"{LEDGER_FILE}"' in line for line in own):
                lines += own
    return "\n".join([*lines, "End\n"])


def quietly(function: object, *args: object) -> None:
    try:  # noqa: SIM105
        function(*args)  # type: ignore[operator]
    except Exception:
        pass  # the job matters more than its stacks


def close_if_ours(descriptor: int, inode: int) -> None:
    if os.fstat(descriptor).st_ino == inode:
        os.close(descriptor)


def watch() -> None:
    while _open:  # the parent's, after a fork
        quietly(close_if_ours, *_open.pop())
    label = os.environ["KUBERAY_NB_STACKS"]
    questions, asker = os.pipe()
    facts = f"{os.getpid()} {asker} {os.fstat(asker).st_ino} {_thread.get_ident()}"
    path = f"{os.path.dirname(__file__)}/stacks {label} {facts}"  # noqa: PTH120
    answers = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_APPEND, 0o600)
    os.unlink(path)  # noqa: PTH108
    _open.extend((one, os.fstat(one).st_ino) for one in (questions, asker, answers))
    faulthandler.register(SIGURG, answers)
    inode, started = os.fstat(answers).st_ino, _thread.allocate_lock()
    started.acquire()
    _thread.start_new_thread(quietly, (answer, questions, answers, inode, started))
    # Or C code might take the interpreter's lock before the thread has said how to signal it.
    started.acquire(timeout=1)


def start_ledger() -> None:
    names = {"__name__": "kuberay-nb ledger"}
    exec(compile(LEDGER + "\nstart()", LEDGER_FILE, "exec"), names)


def hook_ray(worker: Any) -> None:
    worker._post_init_hooks.append(lambda: quietly(start_ledger))


class Exit(SystemExit):
    """Notes the code that ends the process, which Python tells to nothing that runs at exit."""

    __module__, __qualname__ = "builtins", "SystemExit"  # as a traceback names it

    def __getattribute__(self, name: str) -> Any:
        global _exit_code
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:  # nothing has caught it
            _exit_code = value
        return value

    def __reduce__(self) -> Any:
        return SystemExit, self.args


class NotingExit:
    """Takes the place of `sys.exit` from the start, as `sys.exit(main())` may import JAX later.

    It differs only in the main thread of a process that has joined JAX's other hosts. It is no
    function, which would turn into a method in a class that keeps it.
    """

    __module__, __name__ = "sys", "exit"

    def __call__(self, *code: Any) -> Any:
        state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
        if getattr(state, "client", None) and _thread.get_ident() == _main_thread:
            raise Exit(*code)
        _exit(*code)

    def __reduce__(self) -> str:
        return "exit"


def hook_jax(distributed: Any) -> None:
    """At exit JAX waits minutes for the other hosts, which wait in a collective for this one."""
    state = distributed.global_state
    wait_for_others = state.shutdown

    def shutdown() -> None:
        global _failed_with
        is_exiting = not sys.modules["threading"].main_thread().is_alive()
        # pytest sets last_traceback too, but only an uncaught exception's starts at the top.
        last = getattr(sys, "last_traceback", None)
        has_raised = last and last.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main")
        code = _exit_code if isinstance(_exit_code, int) else _exit_code is not None
        if is_exiting and state.client and (has_raised or code):
            _failed_with = code % 256 or 1
            faulthandler.dump_traceback_later(EXIT_HANDLERS_SECONDS, exit=True, file=2)
        else:
            wait_for_others()

    state.shutdown = shutdown


def leave_if_failed() -> None:
    """The last exit handler. Python would next free JAX's client, which also waits."""
    if _failed_with:
        for one in __import__("gc").get_objects():
            if issubclass(type(one), _io._IOBase):
                quietly(lambda file: file.writable() and file.flush(), one)
        os._exit(_failed_with)


class Hooks:
    """Finds no module, but sees each import, and so hooks Ray and JAX once they have loaded."""

    def __init__(self) -> None:
        self.left = {"ray._private.worker": hook_ray, "jax._src.distributed": hook_jax}

    def find_spec(self, *_: object) -> None:
        for name, hook in list(self.left.items()):
            try:
                hook(sys.modules[name])
            except (KeyError, AttributeError):
                continue
            self.left.pop(name, None)


def run_hidden_sitecustomize() -> None:
    """Import the image's or the user's, which then takes this module's place."""
    here, ours = os.path.dirname(__file__), sys.modules.pop(__name__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    quietly(watch)
    os.register_at_fork(after_in_child=lambda: quietly(watch))
    sys.meta_path.insert(0, Hooks())
    atexit.register(leave_if_failed)
    # The builtins `exit` and `quit` raise the second.
    sys.exit = vars(_sitebuiltins)["SystemExit"] = NotingExit()
    run_hidden_sitecustomize()
