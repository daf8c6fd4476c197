"""`model.onnx`: all that touches the pixels after preprocessing."""

import logging
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.data.augmentation import Augmentation, MovesWithImage, moved_back, transformed
from uq_lightning.data.blank import blank_mask, exposure
from uq_lightning.models.model import Model
from uq_lightning.nn.features import as_features, head_inputs
from uq_lightning.nn.lipschitz import Verified
from uq_lightning.predictors import Ensemble, TestTimeAugmentation

_MOST_BYTES = 2**31 - 2**26  # of one ONNX file


class Graph(nn.Module):
    """The model as one module for ONNX. Its `outputs` are `[B, members, C]`; `draws` `[B]` picks each augmentation.

    Draw 0 is the plain image. A mask's outputs `[B, members, C, h, w]` are moved back onto the image, and `covered`
    marks the part that the draw has seen.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        network, predictor = model.accelerated().deployment.network, model.predictor
        self.members = nn.ModuleList(network if isinstance(network, Ensemble) else [network])
        self.task, self.familiarity, self.fill = model.task, model.familiarity, 0.0
        self.plan: list[Tensor] = []
        self.way_back: list[Tensor] = []
        if isinstance(predictor, TestTimeAugmentation):
            augment = cast(Augmentation, predictor.augment)  # `described` has refused any other
            given = predictor.uniforms(predictor.draws).float().numpy(), model.preprocessing.shape
            self.plan, self.fill = list(map(torch.from_numpy, augment.plan(*given))), augment.fill
            if isinstance(model.task, MovesWithImage):
                self.way_back = list(map(torch.from_numpy, augment.way_back(*given)))

    def forward(self, images: Tensor, draws: Tensor | None = None) -> dict[str, Tensor]:
        seen, first = images, self.members[0]
        if draws is not None:
            moved = transformed(images, [part[(draws - 1).clamp(min=0)] for part in self.plan], self.fill)
            seen = torch.where(draws.view(-1, 1, 1, 1) > 0, moved, images)
        with ExitStack() as hooks:
            inputs = hooks.enter_context(head_inputs(first)) if self.familiarity else []
            outputs = [self.task.outputs(member(seen), images.shape[0]) for member in self.members]
        results = {"outputs": torch.stack(outputs, 1), "blank": blank_mask(images)}
        if draws is not None and self.way_back:
            way, maps = [part[(draws - 1).clamp(min=0)] for part in self.way_back], results["outputs"]
            back, results["covered"] = moved_back(maps.flatten(1, 2), way)
            results["outputs"] = torch.where(draws.view(-1, 1, 1, 1, 1) > 0, back.unflatten(1, maps.shape[1:3]), maps)
        if self.familiarity:
            results |= self.familiarity.measure(as_features(inputs, images.shape[0]), exposure(images))
        if isinstance(first, Verified):
            results["radius"] = first.radius(images, outputs[0])
        return results


def write_graph(model: Model, path: Path) -> None:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    graph = Graph(model).eval()
    given = {"images": torch.rand(3, *model.preprocessing.shape, generator=torch.Generator().manual_seed(0))}
    if graph.plan:
        given["draws"] = torch.tensor([0, 1, 1])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                graph,
                tuple(given.values()),
                input_names=list(given),
                output_names=list(graph(**given)),
                dynamic_shapes=[{0: "batch"}] * len(given),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"The network {type(model.architectures[0]).__name__} cannot be exported to ONNX: {cause}"
        ) from error
    ClearMetadataAndDocStringPass()(program.model)  # which holds the paths of the source files
    size = sum(each.const_value.nbytes for each in program.model.graph.initializers.values())
    program.save(path, external_data=size > _MOST_BYTES)
