"""Writing an export, whole or not at all."""

import re
from collections.abc import Sequence
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs, model_name, stamp, write_text
from uq_lightning.export.card import card, own_metrics, validated_sites
from uq_lightning.export.checking import check, images_for
from uq_lightning.export.graph import write_graph
from uq_lightning.export.rules import as_json, described
from uq_lightning.models.model import Model

_IMPORT = re.compile(r"from uq_lightning\.([\w.]+) import (\w+)")
_OPTIONAL = """\
# Only for these files:
# tifffile imagecodecs    TIFF, JPEG 2000, and 16-bit PNG where the model names their bits
# pydicom python-gdcm     DICOM
# pillow-heif             HEIC
# openpyxl xlrd           a --table that is an Excel workbook
"""
_NAMES = ("model.onnx", "model.json", "requirements.txt", "MODEL_CARD.md", "predict.py")


def export(model: Model, file: Path, validations: Sequence[Path], folder: Path, images: Path | None, count: int) -> str:
    """Write the export, check it on about `count` of `images` or of the test split, and give the check's result.

    Args:
        file: The one from which `model` was loaded.
        validations: Folders of `uq-eval` on this model, which the card lists as sites.
    """
    if absent := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"An export needs {listing(absent)}: pip install {' '.join(absent)}")
    # The folder will be handed to others, so nothing else may lie in it.
    if any(path.name not in (*_NAMES, "support") for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty. Choose another output_dir.")
    metrics = own_metrics(file)
    sites = validated_sites(model, file, metrics, validations)
    description: dict[str, Any] = {**stamp(model_name(file)), "validated_at": sites, **described(model)}
    code = _script(description["module"])
    outputs = Outputs(folder, [*(name for name in code if name not in _NAMES), *_NAMES], model=file)
    held_out, called = images_for(model, images, count)
    with outputs.writing() as draft:
        write_graph(model, draft / "model.onnx")
        write_text(draft / "model.json", as_json(description))
        checked = check(model, draft, held_out, called)
        for name, text in code.items():
            write_text(draft / name, text)
        needed = [
            "numpy",
            "onnxruntime",
            "pillow",
            *(["scipy"] if description["preprocessing"]["kind"] == "Fundus" else []),
        ]
        pins = "".join(f"{package}=={metadata.version(package)}\n" for package in needed)
        write_text(
            draft / "requirements.txt",
            f"# The versions that it was checked with, on Python 3.11 or later.\n{pins}{_OPTIONAL}",
        )
        write_text(draft / "MODEL_CARD.md", card(model, description, metrics, checked))
    return checked


def _script(task_module: str) -> dict[str, str]:
    """`predict.py`, and under `support/` the package's files that it imports, none of which needs PyTorch.

    An export so reads images and tables, groups patients and decides by the very code that the package runs.
    """
    package, code = resources.files("uq_lightning"), {}
    task_file = task_module.replace(".", "/") + ".py"
    pending = {"predict.py": "export/predict.py", f"support/{task_file}": task_file}
    while pending:
        name, source = pending.popitem()
        text = package.joinpath(source).read_text(encoding="utf-8")
        code[name] = text.replace("from uq_lightning.", "from support.")
        for module, member in _IMPORT.findall(text):
            path = module.replace(".", "/")
            path += f"/{member}.py" if package.joinpath(path).is_dir() else ".py"
            if f"support/{path}" not in code:
                pending[f"support/{path}"] = path
    return {f"{parent.as_posix()}/__init__.py": "" for name in code for parent in Path(name).parents[:-1]} | code
