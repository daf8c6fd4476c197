"""The model that users get, which can write itself to a file or an export."""

import copy
import os
import tempfile
from pathlib import Path

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import device_of
from uq_lightning.models.model import Model
from uq_lightning.storage.saving import save


class SavableModel(Model):
    """What `uq.load` and `uq.calibrate` give, and a module holds as its `model`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new model file, for `uq.load`. It holds a network's weights, and never its code.

        The hashes of the images that it has learnt from go beside it, as `mine.provenance.pt` for `mine.pt`.
        """
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and would be replaced. Choose another name.")
        save(self, Path(path))

    def export(self, output_dir: str | os.PathLike[str], images: str | os.PathLike[str] | None = None) -> str:
        """As `uq-export`. It gives the result of its check, which is on the folder `images`, or else on noise."""
        from uq_lightning.export.folder import export  # ONNX takes time to import

        with tempfile.TemporaryDirectory() as scratch:  # an export is named after its model's file
            self.save(file := Path(scratch, "saved.pt"))
            on_cpu = self if device_of(self).type == "cpu" else copy.deepcopy(self).cpu()
            return export(on_cpu, file, (), Path(output_dir), None if images is None else Path(images), count=32)
