"""Some Pods of a cluster, and the ways to look inside them that take no chips."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.guesses import Discoverable
from kuberay_nb._core.records import Pod
from kuberay_nb._monitor.monitor import ClusterMonitor

if TYPE_CHECKING:
    from typing_extensions import Self


class Pods(Discoverable):
    """Pods in host order. A subset keeps their numbers, and shares every other attribute."""

    def __init__(self, monitor: ClusterMonitor, pods: Sequence[Pod]) -> None:
        self._monitor = monitor
        self._pods = list(pods)
        self._numbers = list(range(len(pods)))

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Self:
        places = range(len(self))
        try:
            chosen = places[index] if isinstance(index, slice) else [places[operator.index(index)]]
        except TypeError:
            raise InvalidSpec(
                f"Choose hosts by position, as in hosts[0] or hosts[1:], not by {index!r}."
            ) from None
        except IndexError:
            chosen = []
        if not chosen:
            raise IndexError(f"There is no host there: they run from 0 to {len(self) - 1}.")
        subset = copy.copy(self)
        subset._pods = [self._pods[place] for place in chosen]
        subset._numbers = [self._numbers[place] for place in chosen]
        return subset
