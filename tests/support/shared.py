"""KubeRay's own CRDs and samples, read from a folder beside the checkout when it is there."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
CRDS = SHARED / "public" / "kuberay-crds"
SAMPLES = SHARED / "public" / "kuberay-samples"

needs_public_files = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="KubeRay's CRDs and samples are not in ../shared/public"
)
