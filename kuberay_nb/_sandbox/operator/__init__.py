"""A stand-in for KubeRay's operator, of the version in `releases.py`."""
