"""A random walk through the Studio, on which the design and its inputs are never lost."""

import itertools
from dataclasses import dataclass, replace

import pytest
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import kuberay_nb as kn
import kuberay_widgets as kw
from tests.support.seeding import seeded
from tests.support.waiting import eventually
from tests.widgets.studio_driver import button, control, enter, errors, press, sees, words

PAGES = {
    "Slices": "Slice",
    "Task": "Model fit",
    "Batch": "Model fit",
    "Data size": "Spill volume",
    "Pattern": "Spill volume",
}
FIRST = {"Slices": 1, "Task": "train", "Batch": 32, "Data size": "2Ti", "Pattern": "shuffle"}
ENTRIES = [
    *(("Slices", count) for count in (2, 3)),
    *(("Task", task) for task in ("serve", "lora")),
    *(("Data size", size) for size in ("10Ti", "1 TiB")),
    *(("Pattern", pattern) for pattern in ("sort", "driver")),
    ("Batch", 128),
]
PLACES = st.integers(0, 2)


@dataclass(frozen=True)
class Typed:
    """What the user has entered: each group's inputs by its name, and the kind."""

    groups: dict
    kind: str = "RayCluster"


class Walk(RuleBasedStateMachine):
    def __init__(self, folder, monkeypatch, namespace):
        super().__init__()
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("JPY_SESSION_NAME", str(folder / "walk.ipynb"))
        (folder / "walk.ipynb").touch()
        self.namespace, self.numbers = namespace, itertools.count()
        self.studio = kw.Studio()
        self.first = Typed({"tpu": FIRST}), self.studio.value
        self.history, self.undone = [self.first], []

    def teardown(self):
        try:
            self.every_input_is_as_typed()
        finally:
            self.studio.close()

    @property
    def typed(self):
        return self.history[-1][0]

    def note(self, **changes):
        self.history.append((replace(self.typed, **changes), self.studio.value))
        self.undone.clear()

    def show(self, place, *pages):
        name = [*self.typed.groups][place % len(self.typed.groups)]
        press(self.studio, "Design", name, *pages)
        return name

    @rule(place=PLACES, entry=st.sampled_from(ENTRIES))
    def type_in(self, place, entry):
        label, value = entry
        name, groups = self.show(place, PAGES[label]), self.typed.groups
        if groups[name][label] != value:
            control(self.studio, label).value = value
            self.note(groups={**groups, name: {**groups[name], label: value}})

    @rule(place=PLACES)
    def rename(self, place):
        old, new = self.show(place, "Pods"), f"g{next(self.numbers)}"
        enter(self.studio, Group_name=new)
        self.note(groups={new if it == old else it: v for it, v in self.typed.groups.items()})

    @rule(place=PLACES)
    def copy_or_remove(self, place):
        name, groups = self.show(place), self.typed.groups
        if len(groups) > 1:
            press(self.studio, "Remove")
            self.note(groups={it: inputs for it, inputs in groups.items() if it != name})
        else:
            press(self.studio, "Copy")
            self.note(groups={**groups, f"{name}-2": groups[name]})

    @rule(kind=st.sampled_from(["RayCluster", "RayJob", "RayService"]))
    def launch_as(self, kind):
        if kind != self.typed.kind:
            press(self.studio, "Review")
            enter(self.studio, Launch_as=kind)
            self.note(kind=kind)

    @precondition(lambda self: self.history[1:])
    @rule()
    def undo(self):
        press(self.studio, "Review", "Undo")
        self.undone.append(self.history.pop())

    @precondition(lambda self: self.undone)
    @rule()
    def redo(self):
        press(self.studio, "Design", "Redo")
        self.history.append(self.undone.pop())

    @rule()
    def connect(self):
        before = self.studio.k8s
        press(self.studio, "Connect")
        if before is None:
            enter(self.studio, Namespace=self.namespace)
        button(self.studio, "Connect", -1).click()
        eventually(lambda: self.studio.k8s is not before)
        eventually(lambda: "Starting" not in words(self.studio))

    @precondition(lambda self: self.history[-1] != self.first)
    @rule()
    def run_the_cell_again(self):
        self.studio.close()
        self.studio = kw.Studio()
        press(self.studio, "Restore the draft")
        self.history, self.undone = [self.first, self.history[-1]], []

    @rule()
    def save_and_open(self):
        name = f"{next(self.numbers)}.yaml"
        press(self.studio, "Open and save")
        enter(self.studio, File_to_save=name, File_to_open=name)
        press(self.studio, "Save")
        sees(self.studio, name)
        assert kn.load(name) == self.studio.value
        press(self.studio, "Open")
        button(self.studio, "General")
        self.note()

    @rule()
    def every_input_is_as_typed(self):
        for place, inputs in enumerate(self.typed.groups.values()):
            for label, value in inputs.items():
                self.show(place, PAGES[label])
                assert control(self.studio, label).value == value, label

    @invariant()
    def the_design_is_the_last_one(self):
        assert self.studio.value == self.history[-1][1]
        assert self.studio.value.to_manifest()["kind"] == self.typed.kind
        assert errors(self.studio) == []


@pytest.mark.slow
def test_no_order_of_steps_loses_the_design_or_its_inputs(namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    folders = (tmp_path / str(number) for number in itertools.count())
    run_state_machine_as_test(
        lambda: Walk(next(folders), monkeypatch, namespace),
        settings=seeded(8, stateful_step_count=20, phases=[Phase.generate]),
    )
