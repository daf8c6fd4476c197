import subprocess
from pathlib import Path

import pytest
from support import run


@pytest.fixture
def _commands_in_this_process(monkeypatch):
    """Starting a command takes longer than all the work that these tests give it."""
    outside = subprocess.run

    def here(line, **options):
        if not (name := Path(line[0]).name).startswith("uq-"):
            return outside(line, **options)
        assert run(name, *line[1:]) == 0, line
        return subprocess.CompletedProcess(line, 0)

    monkeypatch.setattr(subprocess, "run", here)
