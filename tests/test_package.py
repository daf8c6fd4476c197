"""The package as a whole."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_version_is_the_changelogs_latest():
    latest = re.search(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.M)[1]
    assert tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"] == latest


def test_the_contributors_page_names_files_that_exist():
    named = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8"))
    assert len(named) > 20
    assert [name for name in named if not ((ROOT / name).exists() or (ROOT / "uq_lightning" / name).exists())] == []
