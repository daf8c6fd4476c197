"""A stand-in for a GPU. Importing this registers it with torch for good, so it needs a process of its own.

It computes on the CPU, refuses what CUDA refuses of tensors on two devices, and notes each time that CUDA would make
Python wait. It knows nothing of NCCL, TF32, autocast, memory or speed.
"""

import traceback
from contextlib import contextmanager

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
NAME = "standin"
_WATCHERS = []
_OWN_GENERATORS = {}
_OTHER_STREAM = [False]

_COPIES = {aten.copy_, aten._to_copy}
_GATHERS = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_CPU_SCALARS = {aten.fill_, aten.masked_fill_, *_GATHERS}
_NEED_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Module(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to CUDA. Its random numbers are the CPU's."""

    def manual_seed(self, seed):
        pass

    def get_rng_state(self, device=None):
        return torch.zeros(0)

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class _Held(torch.Tensor):
    """A tensor on the stand-in, whose values are in `inner`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        held = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        held.inner = inner
        return held

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _perform(operation, *args, **(kwargs or {}))

    def __repr__(self):
        return f"{self.inner} on the stand-in"

    def __format__(self, specification):
        return format(self.cpu(), specification)

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def data_ptr(self):
        return self.inner.data_ptr()

    def tolist(self):
        return self.cpu().tolist()


class _Generator(torch.Generator):
    """A device that is written in Python can have no generators, so these are the CPU's, and are remembered."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        if torch.device(device).type == NAME:
            _OWN_GENERATORS[generator._cdata] = generator
        return generator

    def __init__(self, device="cpu"):
        pass

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ (_OTHER_STREAM[0] and self._cdata in _OWN_GENERATORS))


@contextmanager
def own_random_numbers():
    """Inside the block a seed gives other numbers than on the CPU, as it does on a GPU."""
    _OTHER_STREAM[0] = True
    try:
        yield
    finally:
        _OTHER_STREAM[0] = False


def _on_cpu(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and not isinstance(each, _Held)]


def _require_one_device(operation, args, kwargs):
    kind = operation.overloadpacket
    operands = (args[:1], args[2:]) if kind in _GATHERS else (args, kwargs)  # an index may be on the CPU
    takes_scalars = kind in _TAKE_CPU_SCALARS or torch.Tag.pointwise in operation.tags
    for stray in [] if kind in _COPIES else _on_cpu(operands):
        is_written = operation._schema.is_mutable and stray is args[0]
        if is_written or stray.ndim or not takes_scalars:
            raise RuntimeError(f"{operation} was given tensors on two devices")
    if kwargs.get("generator") is not None and kwargs["generator"]._cdata not in _OWN_GENERATORS:
        raise RuntimeError(f"{operation} was given the CPU's generator")


def _traffic(operation, args, kwargs, leaves):
    """`read`, `upload`, `queued upload` or None. The first two wait for all the work that the device has."""
    kind = operation.overloadpacket
    if kind in _GATHERS:
        if any(index is not None and index.dtype == torch.bool for index in args[1]):
            return "read"
        return "upload" if _on_cpu(args[1]) else None
    if leaves or _NEED_VALUES & set(operation.tags):
        return "read"
    if kind in _COPIES and _on_cpu(args):
        return "queued upload" if kwargs.get("non_blocking") or args[2:] == (True,) else "upload"
    return None


def _perform(operation, *args, **kwargs):
    _require_one_device(operation, args, kwargs)
    is_copy = operation.overloadpacket is aten.copy_
    leaves = torch.device(kwargs.get("device") or DEVICE).type == "cpu" or (is_copy and bool(_on_cpu(args[0])))
    if _WATCHERS and (kind := _traffic(operation, args, kwargs, leaves)):
        lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(None))
        place = next((line for line in lines if "/uq_lightning/" in line), "elsewhere")
        size = sum(each.numel() for each in _on_cpu(args))
        _WATCHERS[-1].append((kind, size, place))
    plain, options = tree_map_only(_Held, lambda held: held.inner, (args, kwargs))
    result = operation(*plain, **options | ({"device": "cpu"} if "device" in options else {}))
    if is_copy:
        return args[0]
    if leaves:
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, _Held, result))


@contextmanager
def traffic():
    """A list of (kind, numbers uploaded, line of the package) for all that passes to or from the device."""
    _WATCHERS.append([])
    try:
        yield _WATCHERS[-1]
    finally:
        _WATCHERS.pop()


def waits(events):
    return [event for event in events if event[0] != "queued upload"]


backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
DEVICE = torch.device(NAME, 0)
_LIBRARIES = [torch.library.Library("_", "IMPL") for _ in range(2)]
_LIBRARIES[0].fallback(_perform, "PrivateUse1")
_LIBRARIES[1].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
torch.Generator = _Generator
torch.autograd.set_multithreading_enabled(False)
torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(device=) is seen as an upload
torch.__future__.set_swap_module_params_on_conversion(True)  # so that `to` keeps each parameter's identity
