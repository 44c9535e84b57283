import shutil
from pathlib import Path

import pytest


@pytest.fixture
def format_1(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("format-1.yaml"), tmp_path))


@pytest.fixture
def write(tmp_path):
    def write(text, name="file.yaml"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return write
