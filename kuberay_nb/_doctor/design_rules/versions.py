"""Ray and Python versions, and the token that newer versions of Ray require."""

from __future__ import annotations

import re

from kuberay_nb._doctor.field import Problems
from kuberay_nb._doctor.resource import TOKEN_ENV, RayGroup, Resource
from kuberay_nb._doctor.rule import group_rule, rule
from kuberay_nb._spec import images
from kuberay_nb._spec.cluster import FIRST_WITH_TOKEN
from kuberay_nb._spec.options.cluster import FIRST_TO_REQUIRE_AUTH
from kuberay_nb._spec.options.container import AUTH_MODE_ENV, AUTH_TOKEN_ENV

_FIRST_WITH_K8S_TOKEN = (2, 55)
_FIRST_TO_HANG, _FIRST_NOT_TO_HANG = (2, 11), (2, 38)
_PYTHON = re.compile(r"-py3(\d+)\b")


@group_rule("version-mismatch", "error", "Use the same Ray and Python versions in every group.")
def version_mismatch(group: RayGroup) -> Problems:
    """A worker's Ray or Python differs from the head's, so it cannot join."""
    image, heads = group.image, group.resource.head.image.text
    ray, python = (
        (read(image.text), read(heads)) for read in (images.image_ray_version, _python_of)
    )
    fixed = images.retagged(image.text, *ray)
    if all(python):
        fixed = _PYTHON.sub(f"-py{python[1]}".replace(".", ""), fixed)
    for what, (own, head) in (("Ray", ray), ("Python", python)):
        if own and head and own != head:
            is_fixed = fixed != image.text and images.image_ray_version(fixed) == ray[1]
            yield image.problem(
                f"The head runs {what} {head} and {group} runs {own}. Ray refuses to join a "
                "cluster with a different version.",
                edits=[image.set_to(fixed)] if is_fixed else [],
            )


@rule("auth-conflict", "error", "Correct authOptions.")
def auth_conflict(resource: Resource) -> Problems:
    """The groups disagree on auth, or `authOptions` has settings that KubeRay or Ray lacks."""
    options, declared = resource.cluster["authOptions"], resource.cluster["rayVersion"]
    version, is_token = images.version_tuple(declared.text), options["mode"].text == "token"
    is_too_old = (version or (0, 0)) < FIRST_WITH_TOKEN or resource.ray_is_before(FIRST_WITH_TOKEN)
    if is_token and is_too_old:
        yield declared.problem(
            "Token auth needs Ray 2.52.0 or later, and a rayVersion that says so.",
            "State the image's version, or upgrade Ray, or remove authOptions.",
        )
    k8s = options["enableK8sTokenAuth"]
    if k8s.is_true and not (
        is_token
        and not options["secretName"]
        and resource.kind == "RayCluster"
        and (version or (0, 0)) >= _FIRST_WITH_K8S_TOKEN
    ):
        yield k8s.problem(
            "enableK8sTokenAuth works only in a RayCluster with mode: token, no secretName and "
            "rayVersion 2.55.0 or later."
        )
    head = resource.head
    for group in resource.groups_with_pods:
        mode, source = group.env(AUTH_MODE_ENV), _token_source(group)
        if is_token and group.auth_mode == "disabled":
            yield mode.problem(
                f"The operator keeps this variable, so {group} has auth off despite authOptions.",
                f"Remove {AUTH_MODE_ENV} from env.",
                severity="warning" if group.is_head else None,
            )
        elif head.auth_mode == "token" and group.auth_mode in ("", "disabled"):
            yield group.container["env"].problem(
                f"The head wants a token and {group} sends none, so its Pods cannot join.",
                "Set authOptions.mode: token in place of the variables, or repeat the head's here.",
                severity=None if mode else "warning",  # the image may set it
            )
        elif head.auth_mode == "token" and source and _token_source(head) not in (None, source):
            yield group.env(AUTH_TOKEN_ENV).warning(
                f"The head and {group} read their tokens from different places. Unless those "
                "hold the same token, its Pods cannot join.",
                "Name the same Secret and key in every group.",
            )


@rule("ray-version-field", "warning", "Set rayVersion to the version in the image.")
def ray_version_field(resource: Resource) -> Problems:
    """`rayVersion` differs from the image, and the operator chooses probes by it."""
    declared, real = resource.cluster["rayVersion"], resource.ray_version
    if declared.text and real and images.version_tuple(declared.text) != images.version_tuple(real):
        message = f"rayVersion says {declared.text}, but the head's image has Ray {real}."
        yield declared.problem(message, set_to=real)


@rule("ray-version-hangs", "warning", "Use Ray 2.38 or later.")
def ray_version_hangs(resource: Resource) -> Problems:
    """Ray is 2.11 to 2.37, which KubeRay's upgrade guide says not to use."""
    if resource.ray_is_at_least(_FIRST_TO_HANG) and resource.ray_is_before(_FIRST_NOT_TO_HANG):
        yield resource.head.image.problem(
            f"In Ray {resource.ray_version}, starting a job can hang the head's dashboard agent. "
            "The head then fails its probes, and is restarted."
        )


@group_rule("floating-image-tag", "warning", "Pin the image to a version, such as 2.56.0-py311.")
def floating_image_tag(group: RayGroup) -> Problems:
    """An image is `latest` or `nightly`, so Pods made at different times can differ in version."""
    image = group.image
    if re.fullmatch(
        r"(.*/)?rayproject/ray[\w-]*(:(latest|nightly)(-py\d+)?(-[a-z]+\d*)?)?", image.text
    ):
        yield image.problem(f"{image.text} changes over time, so a replaced Pod may not rejoin.")


@rule(
    "auth-unset",
    "error",
    f"Set authOptions.mode: token, or {AUTH_MODE_ENV}=disabled in every group.",
)
def auth_unset(resource: Resource) -> Problems:
    """Ray is 2.61 or later, and has neither a token nor auth turned off, so it does not start."""
    mode = resource.cluster["authOptions", "mode"]
    if not resource.ray_is_at_least(FIRST_TO_REQUIRE_AUTH) or mode.text == "token":
        return
    unset = [group for group in resource.groups if group.container and not _sets_auth(group)]
    if unset:
        everywhere = len(unset) == len(resource.groups)
        declared = resource.cluster["rayVersion"]
        edits = [mode.set_to("token"), declared.set_to(resource.ray_version)]
        yield (mode.parent if everywhere else unset[0].container["env"]).problem(
            f"Ray {resource.ray_version} starts only with a token or {AUTH_MODE_ENV}=disabled, "
            f"and {unset[0]} has neither.",
            # The variable may be in a ConfigMap or Secret that cannot be seen from here.
            severity="warning" if all(group.container["envFrom"] for group in unset) else None,
            edits=edits if everywhere else [],
        )


def _token_source(group: RayGroup) -> tuple[str, str] | None:
    secret = group.env(AUTH_TOKEN_ENV)["valueFrom", "secretKeyRef"]
    return (secret["name"].text, secret["key"].text) if secret else None


def _sets_auth(group: RayGroup) -> bool:
    mode = group.env(AUTH_MODE_ENV)
    turned_off = mode["value"].text.lower() == "disabled" or bool(mode["valueFrom"])
    return turned_off or any(map(group.env, TOKEN_ENV))


def _python_of(image: str) -> str | None:
    match = _PYTHON.search(image) if images.image_ray_version(image) else None
    return f"3.{match[1]}" if match else None
