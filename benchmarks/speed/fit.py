"""Fit the efficiencies to published runs, and predict each family without its own runs."""

from collections import Counter
from functools import cache

import numpy as np
from scipy.optimize import least_squares

from kuberay_nb._sizing.memory import model_run
from kuberay_nb._sizing.speed_plans import Efficiencies, Work, training_plans

# Where the search starts, and where an efficiency stays if no run bears on it.
_START = np.full(len(Efficiencies._fields), 0.7)
_PULL = 0.02
# Errors beyond this count less and less, so that an untuned run does not drag the rest.
_ORDINARY_ERROR = 0.1
# A run that is slower than predicted may be untuned. One that is faster proves the model wrong.
_SLOWER = 0.5


class Study:
    """The runs with every plan that `kn.estimate` chooses among, as arrays."""

    def __init__(self, runs):
        self.runs = runs
        self.published = np.array([run.seconds for run in runs])
        self.families = np.array([run.family for run in runs])
        works = [_works(run) for run in runs]
        self._work = Work(*np.array([work for own in works for work in own]).T)
        self._firsts = np.cumsum([0, *map(len, works[:-1])])
        # One table of one model on one chip is one piece of evidence, however many rows it has.
        alike = Counter((run.model, run.tpu.generation) for run in runs)
        self._weights = np.array([1 / alike[run.model, run.tpu.generation] for run in runs])
        self.fit = cache(self._fit)

    def predict(self, efficiencies):
        return np.minimum.reduceat(self._work.seconds(efficiencies), self._firsts)

    def held_out(self, without=frozenset()):
        """Each run's time, from a fit that has seen neither its family nor those `without`."""
        predicted = np.empty(len(self.runs))
        for family in set(self.families):
            own = self.families == family
            predicted[own] = self.predict(self.fit(without | {family}))[own]
        return predicted

    def range(self, without=frozenset()):
        """Factors on a held-out prediction that hold the middle 8 of 10 published times."""
        kept = ~np.isin(self.families, list(without))
        ratios = (self.published / self.held_out(without))[kept]
        order = np.argsort(ratios)
        weights = self._weights[kept][order]
        shares = (np.cumsum(weights) - weights / 2) / weights.sum()
        return tuple(round(float(x), 2) for x in np.interp([0.1, 0.9], shares, ratios[order]))

    def in_range(self):
        """Whether each run is in its range, when its family had no part in the range either."""
        low, high = np.array([self.range(frozenset({family})) for family in self.families]).T
        ratios = self.published / self.held_out()
        return (low <= ratios) & (ratios <= high)

    def _fit(self, without=frozenset()):
        weights = self._weights * ~np.isin(self.families, list(without))

        def residuals(values):
            errors = np.log(self.predict(Efficiencies(*values)) / self.published)
            errors = np.where(errors < 0, _SLOWER * errors, errors)
            softened = errors / (1 + (errors / _ORDINARY_ERROR) ** 2) ** 0.25
            return np.append(np.sqrt(weights) * softened, _PULL * np.log(values / _START))

        found = least_squares(residuals, _START, bounds=(0.01, 1))
        return Efficiencies(*(float(f"{value:.3g}") for value in found.x))


def _works(run):
    layout = model_run(run.config, **run.settings).layout(run.tpu, run.slices)
    return [plan.work for plan in training_plans(layout)]
