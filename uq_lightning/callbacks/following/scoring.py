"""Deciding whether a traced validation step scored a given network's outputs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.callbacks.following.tracing import LOSSES, SIGMOIDS, SOFTMAXES, Node, Trace
from uq_lightning.core.link import are_soft
from uq_lightning.core.task import Task

# Operations that rearrange or summarise outputs, and so make no new prediction.
_NEUTRAL = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute", "movedim", "get", "expand"),
    *("contiguous", "clone", "detach", "to", "cpu", "float", "double", "cat", "stack", "repeat"),
    *("max", "amax", "min", "amin", "topk", "sort", "mean", "sum", "norm", "std", "var"),
}
_ON_ROWS_OF_PIXELS = {"getitem", *LOSSES, *SOFTMAXES, *SIGMOIDS}


class _Reading(NamedTuple):
    """How one tensor of the trace relates to the network's outputs."""

    agrees: bool  # it holds them, or what follows from them
    descends: bool  # they went into it
    is_linked: bool  # it was made from probabilities, so that its scale matters and not only its order


def tolerance(*dtypes: torch.dtype) -> float:
    """The share of an output's size that rounding explains."""
    return max(1e-3, *(2 * torch.finfo(dtype).eps for dtype in dtypes))


class Scored:
    """The results of a step that count: those that it compared with the labels, or else those that it stored."""

    def __init__(self, trace: Trace) -> None:
        self.nodes, self.compared, self.stored = trace.nodes, trace.compared, trace.stored()

    def __bool__(self) -> bool:
        return bool(self.compared or self.stored)

    def include(self, outputs: Tensor, task: Task) -> bool:
        """Whether these outputs are among what the step scored, which may be several, as a teacher and a student.

        A loss or probabilities decide before anything else does, since a temperature changes no accuracy.
        """
        reference = self._reference(outputs, task)
        read: dict[Node, _Reading] = {}
        for node in self.nodes:
            read[node] = reference.reading(node, [read[parent] for parent in node.parents])
        # Of `p * log q`, say, each side is a result.
        sides = [node if node.operation in LOSSES else side for node in self.compared for side in node.parents]
        compared, stored = ([read[node] for node in nodes if node.is_output] for nodes in (sides, self.stored))
        results = (
            [each for each in compared if each.is_linked]
            or [each for each in stored if each.is_linked and each.descends]
            or compared
            or stored
        )
        return any(each.agrees for each in results)

    def have_other_labels(self, outputs: Tensor, labels: Tensor, task: Task) -> bool:
        """Whether every loss of these outputs used other labels than these. Soft and masked labels are skipped."""
        reference, differences = self._reference(outputs, task), []
        if reference.are_numbers:
            return False
        for node in self.compared:
            if node.given is None or node.targets is None or node.targets.numel() != labels.numel():
                continue
            if reference.is_given(node.operation, node.given.float().cpu()):
                theirs, ours = node.targets.flatten().cpu().double(), labels.flatten().cpu()
                are_classes = (theirs % 1 == 0) & (theirs >= 0) & (theirs < max(2, outputs.shape[1])) & (ours >= 0)
                differences.append(bool((theirs != ours)[are_classes].any()))
        return bool(differences) and all(differences)

    def _reference(self, outputs: Tensor, task: Task) -> "_Reference":
        dtypes = {node.value.dtype for node in self.nodes if node.value is not None}
        return _Reference(outputs, task, tolerance(outputs.dtype, *dtypes))


class _Reference:
    """A network's outputs `[B, C]`, and the forms in which a step may hold them."""

    def __init__(self, outputs: Tensor, task: Task, share: float) -> None:
        self.neutral, self.is_softmax = _NEUTRAL, "log_probs" in task.columns
        if outputs.ndim == 4:  # the trace has a map's first pixel, and loses sight of it once pixels are laid in rows
            outputs, self.neutral, self.is_softmax = outputs[..., 0, 0], _NEUTRAL | _ON_ROWS_OF_PIXELS, True
        self.outputs, self.share = outputs.float().cpu(), share
        self.are_numbers = not (self.is_softmax or "probs" in task.derived)
        self.size = max(1.0, float(self.outputs.amax(1).nan_to_num().abs().max()))

    def reading(self, node: Node, parents: list[_Reading]) -> _Reading:
        follows = bool(parents) and not node.is_layer and all(each.agrees for each in parents)
        is_linked = not node.is_layer and any(each.is_linked for each in parents)
        value = None if node.value is None else node.value.float().cpu()
        if node.given is not None:
            agrees, is_linked = self.is_given(node.operation, node.given.float().cpu()), True
        elif value is not None and (value.ndim or len(self.outputs) == 1) and self._are_outputs(value):
            agrees, is_linked = True, is_linked and any(each.descends for each in parents)
        elif value is not None and self.is_softmax and _are_distributions(value):
            agrees, is_linked = self._are_probabilities(value), True
        elif node.operation == "argmax" and (table := node.parents[0].value) is not None and table.ndim == 2:
            agrees = follows and self._has_order(table.float().cpu())
        else:
            is_decided = not node.is_float or not any(parent.is_float for parent in node.parents)
            is_summary = value is not None and value.ndim == 0
            agrees = follows and (is_linked or is_decided or is_summary or node.operation in self.neutral)
        return _Reading(agrees, agrees or any(each.descends for each in parents), is_linked)

    def is_given(self, operation: str, given: Tensor) -> bool:
        if operation == "binary_cross_entropy":
            return self._are_probabilities(given)
        if operation == "nll_loss" and self._are_probabilities(given.exp()):  # as of log(p + ε)
            return True
        if operation in SIGMOIDS - LOSSES and self._are_outputs(-given):  # 1 − p
            return True
        return self._are_outputs(given)

    def _are_outputs(self, value: Tensor) -> bool:
        slack = self.share * self.size
        if self.is_softmax:
            tables = [value] if value.ndim == 2 and value.shape[1] > 1 else [F.pad(_column(value), (1, 0)), _row(value)]
            return any(self._among(each.log_softmax(1), self.outputs.log_softmax(1), slack) for each in tables)
        if self.are_numbers:
            means = self.outputs[:, : max(1, self.outputs.shape[1] // 2)]
            if self._among(value if value.ndim == 2 else _column(value), means, slack):
                return True
            if any(self._among(_column(value), each, slack) for each in means.split(1, 1)):
                return True
        return self._are_entries(value, self.outputs, slack)

    def _are_probabilities(self, value: Tensor) -> bool:
        slack = self.share * max(1, self.size / 4)
        if not self.is_softmax:
            return self._are_entries(value, self.outputs.sigmoid(), slack)
        probs = self.outputs.softmax(1)
        return self._among(value if value.ndim == 2 else _row(value), probs, slack) or (
            probs.shape[1] == 2 and self._among(_column(value), probs[:, 1:], slack)
        )

    def _has_order(self, table: Tensor) -> bool:
        """Whether the rows' largest entries are the network's classes, which a prior or a slice would change."""
        if not self.is_softmax or len(table) != len(self.outputs) or table.shape[1] == 1:
            return True
        if table.shape != self.outputs.shape:
            return False
        gaps = self.outputs.amax(1) - self.outputs.gather(1, table.argmax(1, keepdim=True))[:, 0]
        return bool((gaps <= 2 * self.share * self.size).all())

    def _are_entries(self, value: Tensor, table: Tensor, slack: float) -> bool:
        """Whether these are entries of the table: a step may score each finding apart, or skip masked ones."""
        if value.numel() == table.numel():
            return self._among(value.reshape(table.shape), table, slack)
        if value.ndim == 2 and value.shape[1] > 1:
            return self._among(value, table, slack)
        if self.are_numbers:
            return False
        entries, value = table.flatten().sort().values, value.flatten()
        above = torch.searchsorted(entries, value - slack).clamp(max=len(entries) - 1)
        return bool(((entries[above] - value).abs() <= slack).all())

    def _among(self, rows: Tensor, table: Tensor, slack: float) -> bool:
        """Whether these are the table's rows: all of them in order, or fewer."""
        if rows.shape[1] != table.shape[1] or len(rows) > len(table):
            return False
        if len(rows) == len(table):
            return rows.allclose(table, self.share, slack, equal_nan=True)
        return all(row.isclose(table, self.share, slack).all(1).any() for row in rows)


def _column(value: Tensor) -> Tensor:
    return value.reshape(-1, 1)


def _row(value: Tensor) -> Tensor:
    return value.reshape(1, value.numel())


def _are_distributions(value: Tensor) -> bool:
    """Whether each row is a distribution over classes. One-hot rows are decisions, and do not count."""
    return are_soft(value) and bool((value % 1 != 0).any())
