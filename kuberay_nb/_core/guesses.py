"""Answer a guessed name, of an attribute or a keyword, with the way that works."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Discoverable:
    """A base class whose `dir()` has only public names, and whose missing attributes get a hint."""

    _hints: ClassVar[Mapping[str, str]] = {}
    """What to do instead, by a name that users are likely to try."""

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not name.startswith("_")]

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # raises Python's own error
            raise no_attribute(type(self).__name__, name, dir(self), self._hints)


def no_attribute(
    owner: str, name: str, known: Iterable[str], hints: Mapping[str, str]
) -> AttributeError:
    """The error for a missing attribute, with its hint or the nearest known name."""
    message = f"{owner} has no attribute {name!r}. {_advice(name, known, hints)}"
    return AttributeError(message, name=None)  # with a name, Python adds a guess of its own


def keyword_hints(**hints: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function answer an unknown keyword with its hint, or the nearest known keyword."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        known = [name for name in inspect.signature(function).parameters if name != "self"]

        @functools.wraps(function)
        def checked(*args: P.args, **keywords: P.kwargs) -> T:
            for name in keywords:
                if name not in known:
                    advice = _advice(name, known, hints)
                    raise TypeError(f"{function.__name__}() takes no {name}=. {advice}")
            return function(*args, **keywords)

        return checked

    return decorate


def _advice(guess: str, known: Iterable[str], hints: Mapping[str, str]) -> str:
    if guess in hints:
        return hints[guess]
    names = list(known)
    if close := difflib.get_close_matches(guess, names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(names)}."
