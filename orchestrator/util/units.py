"""Field types that read quantities as people write them."""

import math
import re
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from orchestrator.util import hosts

GB = 10**9
GIB = 2**30

_NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    prefix + unit: base**power for power, prefix in enumerate("kmgt", 1) for unit, base in (("b", 1000), ("ib", 1024))
}


class WrittenFloat(float):
    """A number that remembers its spelling, since `1.10` in an argv or an env is text."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __deepcopy__(self, memo: object) -> "WrittenFloat":
        return self


def _quantity(value: object, units: dict[str, Any], kind: str, example: str) -> float:
    match = re.fullmatch(rf"\s*({_NUMBER})\s*([a-z%]*)\s*", str(value).lower())
    if not match or match[2] not in units or not math.isfinite(float(match[1])):
        raise ValueError(f"'{value}' is not {kind}. Write it like {example}.")
    return float(float(match[1]) * units[match[2]])


def parse_percent(value: object) -> float:
    # The sign is required: a bare 0.1 could mean 10% or 0.1%.
    return _quantity(value, {"%": 1}, "a percentage", "10%")


def parse_duration(value: object) -> float:
    parts = re.findall(r"[\d.]+\s*[a-z]+\s*", str(value).lower())
    terms = parts if len(parts) > 1 and "".join(parts) == str(value).lower() else [value]
    return sum(_quantity(term, _SECONDS, "a duration", "90s, 10m or 1h30m") for term in terms)


def parse_bytes(value: object) -> int:
    return round(_quantity(value, _BYTES, "a size", "4096, 1MiB or 8GB"))


def _ratio(value: object) -> float:
    sides = re.fullmatch(rf"\s*({_NUMBER})\s*(?::\s*({_NUMBER})\s*)?", str(value).lower())
    if not sides or not float(sides[2] or 1) > 0:
        raise ValueError(f"'{value}' is not a ratio. Write it like 2 or 2:1.")
    return float(sides[1]) / float(sides[2] or 1)


def _text(value: object) -> object:
    if isinstance(value, WrittenFloat):
        return value.text
    if isinstance(value, str) and "\0" in value:
        raise ValueError("text cannot hold a NUL character. Remove it.")
    return str(value) if isinstance(value, int | float) else value


def _hosts(value: object) -> list[str]:
    names: list[str] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(text := _text(item), str):
            raise ValueError("expected host names. Write a range like gpu[001-128], or a list.")
        names += hosts.expand(text)
        if len(names) > hosts.MAX_HOSTS:
            raise ValueError(f"more than {hosts.MAX_HOSTS:,} hosts are named. Check the ranges.")
    if not names:
        raise ValueError("no host is named. Name some, or remove the key.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{hosts.fold(repeated)} is named twice. Name each host once.")
    return names


def _pci_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{4}", text.lower()):
        raise ValueError(f"{text} is no PCI id. Write the vendor and the device as `lspci -nn` does, like 1002:74a1.")
    return text.lower()


def _settable(name: str) -> str:
    if name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        raise ValueError("the driver gives each rank its GPU. To test fewer, set this where Ray starts.")
    return name


def _schema(*types: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), **more})


Text = Annotated[str, BeforeValidator(_text), _schema("string", "number", "boolean")]
Count = Annotated[int, Field(gt=0, le=10**15)]
Percent = Annotated[
    float,
    Field(gt=0, le=100),
    BeforeValidator(parse_percent),
    PlainSerializer(lambda value: f"{value:.12g}%"),
    _schema("string", pattern=r"^[0-9.]+ ?%$"),
]
Duration = Annotated[float, Field(gt=0, le=10**8), BeforeValidator(parse_duration), _schema("string", "number")]
Size = Annotated[int, Field(gt=0), BeforeValidator(parse_bytes), _schema("string", "integer")]
Ratio = Annotated[float, Field(ge=1, le=1000), BeforeValidator(_ratio), _schema("string", "number")]
Hosts = Annotated[list[str], BeforeValidator(_hosts), _schema("string", "array")]
PciId = Annotated[Text, AfterValidator(_pci_id)]
Env = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_settable)], Text]
