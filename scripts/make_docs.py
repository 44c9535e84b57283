"""Writes the pages of docs/ that are made from the code: `make docs`."""

from pathlib import Path

from scripts import api_reference, rule_table

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "api.md": api_reference.page,
    "rules.md": rule_table.page,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
