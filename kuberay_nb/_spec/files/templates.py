"""Tell a Jinja, Helm or Terraform template from a manifest that merely quotes their marks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from kuberay_nb._core.errors import InvalidSpec
from kuberay_nb._core.findings import FieldPath
from kuberay_nb._spec.files.documents import Document, parse_documents
from kuberay_nb._spec.files.placeholders import marked_texts
from kuberay_nb._spec.files.yaml_text import TERRAFORM_TEMPLATE, field_name, template_problem

_NAME = re.compile(r"(?i)\.(j2|jinja2?|tftpl|tpl|tmpl|gotmpl|tf|tfvars)(\.ya?ml)?$")
# In a command, a variable or an annotation, the marks may be meant for what runs in the Pod.
_PLAIN_FIELD = re.compile(
    r"(metadata\.(name|namespace)|\.(image|groupName|rayVersion|serviceAccountName|claimName)"
    r"|\.(replicas|minReplicas|maxReplicas|numOfHosts)|\.(requests|limits|nodeSelector)\..+)$"
)


def has_template_name(name: str) -> bool:
    return bool(_NAME.search(name))


def parse_unless_template(
    text: str, *, name: str, values: Mapping[str, Any] | None = None
) -> list[Document]:
    """Like `parse_documents`, but a template is refused as one, even if it is valid YAML."""
    if name.lower().endswith((".tf", ".tfvars")):
        raise InvalidSpec(
            f"{name} is Terraform's own language, not a manifest. Pass the YAML that it applies, "
            "or what `kubectl get raycluster NAME -o yaml` prints."
        )
    try:
        documents = parse_documents(text, name=name, values=values)
    except InvalidSpec:
        for number, line in enumerate(text.split("\n") if has_template_name(name) else (), 1):
            if problem := template_problem(line):
                raise InvalidSpec(f"{name}, line {number}: {problem}") from None
        raise
    for document in documents:
        if found := _first_mark(document, is_terraform=name.lower().endswith(".tftpl")):
            path, problem = found
            where = f"{name}, line {document.line_of(path)}, {field_name(path)}"
            raise InvalidSpec(f"{where}: {problem}")
    return documents


def is_template(text: str, *, name: str) -> bool:
    """Whether a file that is valid YAML is a template all the same."""
    if not template_problem(text):
        return False
    return has_template_name(name) or any(map(_first_mark, parse_documents(text, name=name)))


def _first_mark(document: Document, *, is_terraform: bool = False) -> tuple[FieldPath, str] | None:
    if not str(document.content.get("kind")).startswith("Ray"):
        return None
    for path, text in marked_texts(document.content):
        if _PLAIN_FIELD.search(".".join(map(str, path))):
            if problem := template_problem(text):
                return path, problem
            if is_terraform and "${" in text:
                return path, f"{TERRAFORM_TEMPLATE} In Python, values= can fill each ${{name}}."
    return None
