"""Slices as Google's documentation, Ray and XPK list them, compiled apart from our rules."""

import csv
from pathlib import Path

from kuberay_nb._hardware.slices import Slice

ROWS = list(csv.DictReader(Path(__file__).with_name("tpu-slices.csv").read_text().splitlines()))
CONFIRMED = [row for row in ROWS if row["confirmed"] == "yes"]


def slice_of(row):
    return Slice(row["generation"], row["topology"], machine_type=row["machine_type"])


def row_id(row):
    return f"{row['machine_type']}-{row['topology']}"
