"""Ray versions, and the images that the Ray project publishes for them."""

from __future__ import annotations

import re
import sys

from kuberay_nb._core.errors import InvalidSpec

_STOCK = "rayproject/ray"
_DEFAULT_FORM = re.compile(rf"({_STOCK}:[\w.]+-py\d+)(-gpu)?")
# The first Ray with an image of each Python 3.x. Its wheels came earlier.
_FIRST_IMAGES = {12: (2, 35), 13: (2, 54), 14: (2, 57)}


def version_tuple(version: object) -> tuple[int, int] | None:
    """Major and minor of a Ray version, or None if it is not one."""
    match = re.match(r"v?(\d{1,4})\.(\d{1,4})(\.|$)", version) if isinstance(version, str) else None
    return (int(match[1]), int(match[2])) if match else None


def is_before(version: object, release: tuple[int, int]) -> bool:
    """Whether a version is known to be older than a release."""
    return (version_tuple(version) or release) < release


def clean_version(version: object) -> str:
    """Check a Ray version, and return it as `major.minor.patch`."""
    pattern = r"v?(\d{1,4}\.\d{1,4})(\.\d+[\w.]*)?"
    match = re.fullmatch(pattern, version.strip()) if isinstance(version, str) else None
    if match is None:
        raise InvalidSpec(f"{version!r} is not a Ray version. Write it as text, like '2.52.0'.")
    return match[1] + (match[2] or ".0")


def kernel_ray_version() -> str:
    """The Ray that is installed here, found without importing it."""
    from importlib import metadata

    try:
        return metadata.version("ray").partition("+")[0]
    except metadata.PackageNotFoundError:
        raise InvalidSpec(
            "Ray is not installed here, so there is no version to match. Pass ray_version=."
        ) from None


def default_image(ray_version: str) -> str:
    """Ray's own image with this kernel's Python, which `ray://` and pickled code need.

    If that Ray has none, its newest Python will do for jobs.
    """
    return f"{_STOCK}:{_tag(ray_version)}-py3{_nearest_python(sys.version_info.minor, ray_version)}"


def image_ray_version(image: str | None) -> str | None:
    """The version in the tag of one of Ray's images, or of a mirror of one."""
    match = re.search(r"(?:^|/)ray(?:-ml|-llm)?:(2\.\d+\.\d+)(?![0-9a-z])", image or "")
    return match[1] if match else None


def with_cuda(image: str, wanted: bool) -> str:
    """A default image with or without CUDA. Any other image is returned as it is."""
    match = _DEFAULT_FORM.fullmatch(image)
    return match[1] + "-gpu" * wanted if match else image


def retagged(image: str, old_version: str | None, new_version: str | None) -> str:
    """Ray's own image of the old version, moved to the new. Any other is returned as it is."""
    prefix = f"{_STOCK}:{_tag(str(old_version))}"
    if new_version and "@" not in image and f"{image}-".startswith(f"{prefix}-"):
        variant = re.sub(
            r"(?<=^-py3)\d\d",
            lambda minor: str(_nearest_python(int(minor[0]), new_version)),
            image.removeprefix(prefix),
        )
        return f"{_STOCK}:{_tag(new_version)}{variant}"
    return image


def _nearest_python(minor: int, ray_version: str) -> int:
    lacking = (new for new, first in _FIRST_IMAGES.items() if is_before(ray_version, first))
    return min([minor, *(new - 1 for new in lacking)])


def _tag(ray_version: str) -> str:
    return "nightly" if "dev" in ray_version else ray_version
