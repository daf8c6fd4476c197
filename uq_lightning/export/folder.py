"""Writing an export, whole or not at all."""

import json
import re
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from uq_lightning.errors import InputError
from uq_lightning.export.card import card
from uq_lightning.export.checking import check, images_for
from uq_lightning.export.graph import write_graph
from uq_lightning.export.rules import described
from uq_lightning.files import Outputs, write_text

# The package's own files, none of which imports PyTorch. They go into `support/`, so an export reads images as it does.
_COPIED = (
    *("errors", "files", "export/decisions", "export/exported", "export/people"),
    *(f"data/{name}" for name in ("dicom", "image_files", "metadata", "names", "pictures", "retina", "samples")),
    *("data/squares", "data/tiff"),
)
_OPTIONAL = """\
# Only for these files:
# tifffile imagecodecs    TIFF, JPEG 2000, and 16-bit PNG where the model names their bits
# pydicom python-gdcm     DICOM
# pillow-heif             HEIC
"""
_NAMES = ("model.onnx", "model.json", "requirements.txt", "MODEL_CARD.md", "predict.py")


def export(model: Any, file: Path, metrics: dict[str, Any], folder: Path, images: Path | None, count: int) -> str:
    """Gives the result of the check, which is on about `count` of `images`, or else of the model's own test split.

    Args:
        file: The one from which `model` was loaded.
    """
    # The folder will be handed to others, so nothing else may lie in it.
    if any(path.name not in (*_NAMES, "support") for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty. Choose another output_dir.")
    support = [f"support/{Path(module).name}.py" for module in ("__init__", *_COPIED)]
    outputs = Outputs(folder, [*support, *_NAMES], model=file)
    description = described(model)
    held_out, called = images_for(model, images, count)
    with outputs.writing() as draft:
        write_graph(model, draft / "model.onnx")
        write_text(draft / "model.json", json.dumps(description, indent=1) + "\n")
        checked = check(model, draft, held_out, called)
        _copy("export/predict", draft / "predict.py")
        write_text(draft / "support" / "__init__.py", "")
        for module in _COPIED:
            _copy(module, draft / "support" / f"{Path(module).name}.py")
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


def _copy(module: str, path: Path) -> None:
    code = resources.files("uq_lightning").joinpath(f"{module}.py").read_text(encoding="utf-8")
    write_text(path, re.sub(r"from uq_lightning\.(?:data\.|export\.)?", "from support.", code))
