"""The project, location and name that identify a GKE cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kuberay_nb._core.errors import InvalidSpec, shown

_PROJECT = r"((?:[a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*)"
_WORD = r"([a-z][a-z0-9-]*)"
_CONTEXT = f"gke_{_PROJECT}_{_WORD}_{_WORD}"
_FORMS = (
    f"{_PROJECT}/{_WORD}/{_WORD}",
    f"projects/{_PROJECT}/(?:locations|zones)/{_WORD}/clusters/{_WORD}",
    _CONTEXT,
)


@dataclass(frozen=True)
class GkeName:
    project: str
    location: str
    name: str

    @classmethod
    def parse(cls, text: object) -> GkeName:
        """Read `PROJECT/LOCATION/NAME`, a resource path, or a context name that gcloud made."""
        for form in _FORMS:
            if isinstance(text, str) and (match := re.fullmatch(form, text.strip())):
                return cls(*match.groups())
        raise InvalidSpec(
            f"gke must be 'PROJECT/LOCATION/NAME', not {shown(text)}. "
            "kuberay_nb.cloud.clusters() lists them in its column `gke`."
        )

    @classmethod
    def of_context(cls, context: str) -> GkeName | None:
        """The cluster behind a context that gcloud named."""
        match = re.fullmatch(_CONTEXT, context)
        return cls(*match.groups()) if match else None

    @property
    def context(self) -> str:
        return f"gke_{self.project}_{self.location}_{self.name}"

    @property
    def path(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.name}"

    def update_command(self, flags: str) -> str:
        where = f"--location {self.location} --project {self.project}"
        return f"gcloud container clusters update {self.name} {where} {flags}"

    def __str__(self) -> str:
        return f"{self.project}/{self.location}/{self.name}"
