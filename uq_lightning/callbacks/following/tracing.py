"""Following a batch's images through the operations of a module's step, up to where they meet the labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

untraced = torch._C.DisableTorchFunction  # for one callback's own work inside the step, which another may be tracing

# Operations, by their names without underscores around them.
SOFTMAXES = {"softmax", "log_softmax", "logsumexp", "special_softmax", "special_log_softmax", "cross_entropy"}
SIGMOIDS = {"sigmoid", "log_sigmoid", "special_expit", "binary_cross_entropy_with_logits"}
LOSSES = {"cross_entropy", "binary_cross_entropy_with_logits", "nll_loss", "binary_cross_entropy", "gaussian_nll_loss"}
_READ_OUTPUTS = SOFTMAXES | SIGMOIDS | LOSSES | {"argmax", "max", "topk"}
_LAYERS = {"linear", "conv1d", "conv2d", "conv3d"}
_TAKE_ONLY_A_FORM = {"to", "type_as", "view_as", "expand_as", "reshape_as"}  # from their second argument
_EXITS = {"numpy", "tolist", "array"}


@dataclass(eq=False)
class Node:
    """A tensor that was made from the images, or an operation that compared such tensors with the labels.

    Attributes:
        is_output: Whether a layer with weights lies between the images and it.
        is_layer: Whether its own operation is one.
        value: A copy, if it could be a batch's logits or probabilities.
        given: A copy of the input, if the operation is a softmax, a sigmoid or a loss.
        targets: A copy of the labels that a loss was given.
    """

    operation: str = ""
    parents: list["Node"] = field(default_factory=list)
    is_output: bool = False
    is_layer: bool = False
    is_float: bool = True
    value: Tensor | None = None
    given: Tensor | None = None
    targets: Tensor | None = None


class Trace(TorchFunctionMode):
    """Records the step that runs inside it, and changes nothing.

    Args:
        batch: As the step gets it. Its tensors that are not like `images` count as labels.
        on_layer: Called when the images first reach a layer with weights.
        has_masks: Whether outputs are maps. Their top left pixel then stands for them, which no enlarging changes.

    Attributes:
        nodes: Each after its parents.
        compared: The operations in which outputs met the labels.
    """

    def __init__(self, batch: object, images: Tensor, on_layer: Callable[[], None], *, has_masks: bool = False) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.compared: list[Node] = []
        self._exits: list[Node] = []
        self._count, self._on_layer, self._has_reached_layer = len(images), on_layer, False
        self._has_masks = has_masks
        self._known = WeakTensorKeyDictionary()  # to a tensor's node, or to None if it is made from labels
        tensors = list(_tensors(batch))
        largest = max((each.numel() for each in tensors), default=0)
        for tensor in tensors:
            is_image = tensor.ndim >= max(images.ndim, 3) or tensor.shape == images.shape or tensor.numel() == largest
            if has_masks:  # masks are as large
                is_image = tensor.shape == images.shape and tensor.dtype == images.dtype and tensor.equal(images)
            self._known[tensor] = self._added(Node()) if is_image else None

    def stored(self) -> list[Node]:
        """The outputs that the finished step has stored, returned, or handed to NumPy or Python."""
        alive = list(self._known.items())
        viewed = {id(tensor._base) for tensor, _ in alive}  # a slice keeps the whole alive
        nodes = [node for tensor, node in alive if node and id(tensor) not in viewed]
        return [node for node in nodes + self._exits if node.is_output]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "").strip("_")
        if name.endswith("_like") or name.startswith("new_"):
            return func(*args, **kwargs)
        with untraced():
            inputs = list(_tensors(args[:1] if name in _TAKE_ONLY_A_FORM else (args, kwargs)))
            node, has_labels = self._operation(name, inputs)
            if node and name == "getitem" and isinstance(args[1], Tensor):
                has_labels = False  # they only choose the rows
        result = func(*args, **kwargs)
        with untraced():
            self._note(node, has_labels, list(_tensors(args[0] if name == "setitem" else result)))
        return result

    def _operation(self, name: str, inputs: list[Tensor]) -> tuple[Node | None, bool]:
        has_labels = any(self._known.get(each, True) is None for each in inputs)
        if inputs and inputs[0] not in self._known and (has_labels or name in _READ_OUTPUTS):
            self._adopt(inputs[0])
        parents = [node for each in inputs if (node := self._known.get(each))]
        if not parents:
            return None, has_labels
        is_layer = name in _LAYERS or any(isinstance(each, nn.Parameter) for each in inputs)
        if is_layer and not self._has_reached_layer:
            self._has_reached_layer = True
            self._on_layer()
        node = Node(name, parents, is_layer or any(each.is_output for each in parents), is_layer)
        if name == "gaussian_nll_loss" and inputs[0].numel() == inputs[2].numel():
            node.given = self._copy(torch.column_stack([inputs[0], inputs[2].view_as(inputs[0]).log()]))
        elif name in SOFTMAXES | SIGMOIDS | LOSSES:
            node.given = self._copy(inputs[0])
        if name in LOSSES and node.given is not None:
            node.targets = inputs[1].detach().clone()
        return node, has_labels or (name in LOSSES and len(parents) == 1)

    def _adopt(self, tensor: Tensor) -> None:
        """Start following a tensor that looks like outputs and came from untraceable code, such as TorchScript."""
        value = None if isinstance(tensor, nn.Parameter) else self._copy(tensor)
        if value is not None and value.ndim == 2 and len(value) == self._count and (value != value[:1]).any():
            self._known[tensor] = self._added(Node(is_output=True, value=value))

    def _note(self, node: Node | None, has_labels: bool, results: list[Tensor]) -> None:
        if node and node.is_output and has_labels:
            self.compared.append(self._added(node))
            node = None
        elif node and node.operation in _EXITS:
            self._exits += node.parents
        for result in results:
            if node:
                own = replace(node, is_float=result.is_floating_point(), value=self._copy(result))
                self._known[result] = self._added(own)
            elif has_labels:
                self._known[result] = None

    def _added(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _copy(self, tensor: Tensor) -> Tensor | None:
        if not tensor.is_floating_point() or tensor.is_nested or tensor.layout != torch.strided:
            return None
        if self._has_masks:
            if tensor.ndim not in (3, 4) or len(tensor) != self._count or not tensor.numel():
                return None
            tensor = tensor[..., 0, 0]
        if tensor.ndim > 1:
            columns = [size for size in tensor.shape[1:] if size != 1] or [1]
            if len(tensor) > self._count or len(columns) > 1:
                return None
            tensor = tensor.reshape(len(tensor), *columns)
        return tensor.detach().clone()


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _tensors([getattr(value, name, None) for name in value.__dataclass_fields__])
