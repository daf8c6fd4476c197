"""Every example in a docstring runs as it is written."""

import ast
import re
import textwrap
from pathlib import Path

import lightning
import numpy as np
import torch

import uq_lightning as uq


def examples():
    for path in sorted(Path(uq.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                for code in re.findall(r"```python\n(.*?)```", ast.get_docstring(node) or "", re.S):
                    yield f"{path.name}:{node.name}", textwrap.dedent(code)


def test_the_examples_run(digits_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("RUN").symlink_to(digits_run)
    found = list(examples())
    assert found
    for name, code in found:
        torch.manual_seed(0)
        exec(compile(code, name, "exec"), {"uq": uq, "torch": torch, "np": np, "lightning": lightning})


def test_every_method_has_one():
    packages = (uq.callbacks, uq.flows, uq.metrics, uq.nn, uq.posthoc, uq.predictors, uq.smoothing)
    public = {name: getattr(package, name) for package in packages for name in package.__all__}
    assert [name for name, each in public.items() if "Example:" not in each.__doc__] == []
