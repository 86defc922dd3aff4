"""A small transformer's training, in which every operator's output and gradients are hashed."""

import contextlib
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from orchestrator.compute.device import DTYPES, Device
from orchestrator.compute.hashing import Hashes, uniform, whole_numbers
from orchestrator.util.errors import NotApplicable

TRAINED_IN = ("fp32", "tf32", "bf16", "fp16")
MULTIPLIED_IN = ("fp64", "int8", "fp8")
HEAD_WIDTH = 64
_LEARNING_RATE = 0.01


class HashedTraining:
    """One block between an embedding and a head. Each operator is called by name, so that a finding can name it."""

    def __init__(self, width: int, batch_size: int, seq_len: int, seed: int, device: Device) -> None:
        self._width, self._rows, self._seed, self._device = width, (batch_size, seq_len), seed, device
        self.types = [dtype for dtype in (*TRAINED_IN, *MULTIPLIED_IN) if _has(device, dtype)]
        self.loss = torch.zeros(())
        self._hashes = Hashes()
        self._weights: dict[str, Tensor] = {}

    def restart(self) -> None:
        heights = {"embedding": 1, "qkv": 3, "attention_out": 1, "mlp_up": 4, "mlp_down": 1, "head": 1}
        for position, (name, height) in enumerate(heights.items()):
            width = self._width * (4 if name == "mlp_down" else 1)
            drawn = uniform(height * self._width, width, stream=self._stream(position), device=self._device.torch)
            self._weights[name] = drawn * (1 if name == "embedding" else width**-0.5)

    def step(self, index: int) -> Hashes:
        dtype, self._hashes = self.types[index % len(self.types)], Hashes()
        with self._device.tf32(dtype == "tf32"):
            (self._train if dtype in TRAINED_IN else self._multiply)(dtype, self._stream(len(self._weights) + index))
        return self._hashes

    def _stream(self, number: int) -> int:
        return self._seed << 32 | number

    def _apply(self, name: str, operator: Callable[..., Tensor], **inputs: Tensor) -> Tensor:
        """Runs an operator, and hashes its output and its gradients.

        Each input is aliased, so that the gradient hashed is this operator's alone.
        """
        aliases = [tensor.view_as(tensor) for tensor in inputs.values()]
        for role, alias in zip(inputs, aliases, strict=True):
            if alias.requires_grad:
                alias.register_hook(partial(self._hashes.add, f"{name} (gradient of its {role})"))
        output = operator(*aliases)
        self._hashes.add(name, output)
        return output

    def _train(self, dtype: str, stream: int) -> None:
        apply, (batch_size, seq_len) = self._apply, self._rows
        tokens = whole_numbers(batch_size * (seq_len + 1), stream, self._device.torch) % self._width
        tokens = apply("tokens", torch.clone, input=tokens.view(batch_size, -1))
        weights = {
            name: apply(f"cast of {name}", partial(Tensor.to, dtype=DTYPES[dtype]), input=master).requires_grad_()
            for name, master in self._weights.items()
        }

        def linear(name: str, x: Tensor) -> Tensor:
            return apply(name, functional.linear, input=x, weight=weights[name])

        def norm(name: str, x: Tensor) -> Tensor:
            return apply(name, partial(functional.layer_norm, normalized_shape=[self._width]), input=x)

        def add(name: str, x: Tensor, branch: Tensor) -> Tensor:
            # A sum's gradients are those that it was given, so they hash what autograd has added up.
            return apply(name, torch.add, input=x, branch=branch)

        x = apply("embedding", functional.embedding, input=tokens[:, :-1], weight=weights["embedding"])
        mixed = apply("attention", _attention, input=linear("qkv", norm("attention_norm", x)))
        x = add("attention_residual", x, linear("attention_out", mixed))
        hidden = apply("gelu", functional.gelu, input=linear("mlp_up", norm("mlp_norm", x)))
        x = add("mlp_residual", x, linear("mlp_down", hidden))
        odds = apply("log_softmax", partial(torch.log_softmax, dim=-1, dtype=torch.float32), input=linear("head", x))
        # A mean's gradients would be too small for fp16.
        total = partial(functional.nll_loss, reduction="sum")
        loss = apply("loss", total, input=odds.flatten(0, 1), targets=tokens[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, list(weights.values()))
        self.loss = loss.detach() / (batch_size * seq_len)
        descend = partial(Tensor.add_, alpha=-_LEARNING_RATE / (batch_size * seq_len))
        for (name, master), gradient in zip(self._weights.items(), gradients, strict=True):
            apply(f"update of {name}", descend, weight=master, gradient=gradient)

    def _multiply(self, dtype: str, stream: int) -> None:
        """Takes a step in a type that cannot train, by multiplying fresh data with two of the model's weights."""
        scale = {"fp64": 1 / 3, "int8": 100, "fp8": 100}[dtype]

        def convert(name: str, numbers: Tensor, size: float = 1) -> Tensor:
            def converted(x: Tensor) -> Tensor:
                wide = x.double() if dtype == "fp64" else x
                return (wide * (scale / size)).clamp(-127, 127).to(self._device.dtype(dtype))

            return self._apply(f"cast of {name}", converted, input=numbers)

        drawn = uniform(self._rows[0] * self._rows[1], self._width, stream=stream, device=self._device.torch)
        data = convert("data", drawn)
        for name in ("qkv", "mlp_up"):
            weight = convert(name, self._weights[name], self._width**-0.5)
            self._apply(f"product with {name}", _product, input=data, weight=weight.t())


def _has(device: Device, dtype: str) -> bool:
    if dtype == "int8" and device.is_gpu and torch.version.hip:
        return False  # The rotation has int8 products only on NVIDIA's GPUs.
    with contextlib.suppress(NotApplicable):
        device.require(dtype)
        return True
    return False


def _attention(qkv: Tensor) -> Tensor:
    query, key, value = (part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in qkv.chunk(3, dim=-1))
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.int8:
        return torch._int_mm(left, right)
    if left.dtype == torch.float64:
        return left @ right
    unit_scale = torch.ones((), device=left.device)
    return torch._scaled_mm(left, right, unit_scale, unit_scale, out_dtype=torch.float32)
