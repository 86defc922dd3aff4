"""A torch device whose values are real, and computed on the CPU, but which keeps a GPU's rules.

It is torch's PrivateUse1 device. Its tensors are host memory under another label, so each operator relabels its
inputs, runs torch's CPU kernel, and relabels the results.
"""

import ctypes
import functools
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "standin"
CAPACITY = 2**28
_HOST = torch.device("cpu")
_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_TOUCH_NO_DATA = {"as_strided", "view", "_reshape_alias", "unfold", "set_", "is_set_to"}
_COPIES = {"_copy_from", "_copy_from_and_resize"}
_ACCEPT_HOST_INDICES = {"index", "index_put_", "_index_put_impl_"}
# The host must have the answer, or the size of the result, before it can go on.
_MAKE_THE_HOST_WAIT = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2"}
_DLPACK_EXTENSION_DEVICE = 12
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class BrokenRule(AssertionError):
    """Code that a real GPU would run without complaint, and that would measure the wrong thing there."""


class Gpu:
    """This process's one GPU: its memory, and a queue of work that only finishes when the host waits for it."""

    def __init__(self):
        self.index = 0
        self.allocated = self.peak = 0
        self.enqueued = self.finished = 0
        self.in_timed_step = False

    @property
    def device(self):
        return torch.device(NAME, self.index)

    def enqueue(self):
        """Returns the work's place in the queue."""
        self.enqueued += 1
        return self.enqueued

    def wait(self, why):
        if self.in_timed_step:
            raise BrokenRule(f"the host waits for the GPU inside a timed step, for {why}")
        self.finished = self.enqueued

    def allocate(self, storage):
        size = storage.nbytes()
        if self.allocated + size > CAPACITY:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(storage, self._free, size)

    def _free(self, size):
        self.allocated -= size


gpu = Gpu()


def as_device_tensor(host):
    """The same memory. DLPack is the one way to give a storage another device from Python."""
    storage = host.untyped_storage()
    gpu.allocate(storage)
    capsule = torch.utils.dlpack.to_dlpack(torch.empty(0, dtype=torch.uint8, device=_HOST).set_(storage))
    # A DLTensor starts with the address of its data, and then the type and the index of its device.
    place = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))
    place[:] = _DLPACK_EXTENSION_DEVICE, gpu.index
    with torch._C._AutoDispatchBelowADInplaceOrView():
        raw = torch._C._from_dlpack(capsule)
        typed = raw.view(host.dtype) if storage.nbytes() else _empty(host.dtype)
        return typed.as_strided(host.shape, host.stride(), host.storage_offset()).detach()


def _empty(dtype):
    """torch cannot view no bytes as another type."""
    return as_device_tensor(torch.empty(1, dtype=dtype, device=_HOST))


def as_host_tensor(tensor):
    if tensor.device.type != NAME:
        return tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=_HOST)
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), _HOST, storage.nbytes())
    host = torch.empty(0, dtype=tensor.dtype, device=_HOST)
    return host.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def run_operator(op, *args, **kwargs):
    """The device's kernel for every operator."""
    name = op._opname
    if name in _TOUCH_NO_DATA:
        return op.redispatch(_CPU_KERNELS, *args, **kwargs)
    if name == "record_stream":
        return None
    if name == "resize_":
        return args[0].set_(as_device_tensor(torch.empty(args[1], dtype=args[0].dtype, device=_HOST)))
    gpu.enqueue()
    if name in _COPIES:
        return _copy(*args, **kwargs)
    if name in _MAKE_THE_HOST_WAIT:
        gpu.wait(op)
    return _compute(op, args, kwargs)


def _copy(source, target, non_blocking=False):
    if source.device.type != target.device.type and not non_blocking:
        gpu.wait(f"a copy from {source.device} to {target.device}")
    as_host_tensor(target).copy_(as_host_tensor(source))
    return target


def _compute(op, args, kwargs):
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    # As on CUDA, a host tensor of no dimensions counts as a number.
    if op._opname not in _ACCEPT_HOST_INDICES and any(one.device == _HOST and one.dim() for one in inputs):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {gpu.device} and cpu")
    if "device" in kwargs:
        if kwargs["device"] and kwargs["device"].index not in (None, gpu.index):
            raise BrokenRule(f"{op} makes a tensor on {kwargs['device']}, and this rank's GPU is {gpu.device}")
        kwargs = kwargs | {"device": _HOST}
    hosts = {id(one): as_host_tensor(one) for one in inputs}
    originals = {id(hosts[id(one)]): one for one in inputs}
    args, kwargs = tree_map_only(torch.Tensor, lambda one: hosts[id(one)], (args, kwargs))

    def labelled(result):
        original = originals.get(id(result))
        if original is None:
            return as_device_tensor(result)
        # The operator worked in place, and may have had to grow its `out` argument.
        return original if original.shape == result.shape else original.set_(as_device_tensor(result))

    return tree_map_only(torch.Tensor, labelled, _cpu_kernel(op, args, kwargs)(*args, **kwargs))


def _cpu_kernel(op, args, kwargs):
    """torch hands a Python kernel the 2 of `x * 2` as a number, which the overload for tensors refuses."""
    wanted = (str(argument.type) for argument in op._schema.arguments)
    if any(kind == "Tensor" and not torch.is_tensor(given) for kind, given in zip(wanted, args, strict=False)):
        return getattr(torch, op._opname.rstrip("_")) if "out" in kwargs else op.overloadpacket
    return functools.partial(_without_onednn, op) if op._opname == "_scaled_mm" else op


def _without_onednn(op, *args, **kwargs):
    """On a CPU with AMX, torch gives an fp8 product to oneDNN, which does not know AMD's kinds of fp8."""
    torch.backends.mkldnn.enabled = False
    try:
        return op(*args, **kwargs)
    finally:
        torch.backends.mkldnn.enabled = True
