"""Property tests draw the same examples in every run, whichever tests ran before them.

With KUBERAY_NB_EXPLORE=1 they draw many fresh ones instead.
"""

import os

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

_EXPLORING = bool(os.environ.get("KUBERAY_NB_EXPLORE"))

if not _EXPLORING:
    # Hypothesis would also draw the literals of whichever of our modules are imported by then.
    providers._get_local_constants = lambda: providers._local_constants


def seeded(examples=40, **options):
    return settings(
        max_examples=examples * 25 if _EXPLORING else examples,
        derandomize=not _EXPLORING,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )
