"""Formats numbers and untrusted text for display."""

import hashlib
import math
import re
from collections.abc import Sequence
from functools import lru_cache

_UNITS = {
    "tflops": "TFLOP/s",
    "_gb_per_sec": "GB/s",
    "tokens_per_sec": "tokens/s",
    "samples_per_sec": "samples/s",
    "_ms": "ms",
    "_us": "us",
    "_ns": "ns",
    "_pct": "%",
    "_gib": "GiB",
    "_mib": "MiB",
    "_per_sec": "/s",
    "_sec": "s",
    "temperature_c": "C",
    "power_w": "W",
}
# Controls, line separators, direction overrides, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def number(value: float, digits: int = 3) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    needs_no_separator = digits >= 3 and abs(value) < 999
    if needs_no_separator or not 1e-4 <= abs(value) < 1e13:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(value: float) -> str:
    return f"{number(value, 2)}%"


@lru_cache(maxsize=4096)
def unit(metric: str) -> str:
    return next((name for ending, name in _UNITS.items() if metric.endswith(ending)), "")


def quantity(metric: str, value: float, digits: int = 3) -> str:
    name = unit(metric)
    return number(value, digits) + (name if name in ("", "%", "/s") else f" {name}")


def digits_to_tell(value: float, limit: float) -> int:
    """Returns how many digits it takes for a value and its limit to print differently."""
    return next((digits for digits in range(3, 12) if number(value, digits) != number(limit, digits)), 3)


def size(count: float) -> str:
    power = min(4, int(math.log2(max(count, 1)) // 10))
    return f"{number(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: float) -> str:
    for name, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{number(seconds / length)} {name}"
    return f"{number(seconds, 2)} s"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending}"


def printable(text: str) -> str:
    """One line, with every control character spelled out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "".join(printable(line) + "\n" for line in text.splitlines())


def shortened(text: str, most: int) -> str:
    """One printable line of at most so many characters."""
    line = printable(text)
    return line if len(line) <= most else line[: most - 3].rstrip() + "..."


def first_few(items: Sequence[str], width: int) -> str:
    """One printable line with as many of the items as fit the width, and the number of the others."""
    line = ""
    for count in range(min(len(items), width), 0, -1):
        more = f" and {len(items) - count:,} more" if count < len(items) else ""
        listed = printable(", ".join(items[:count]))
        line = (listed if count > 1 else shortened(listed, width - len(more))) + more
        if len(line) <= width:
            break
    return line


def file_name(name: str) -> str:
    """Returns a safe file name, which stays inside its folder and differs for different names."""
    safe = re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", name)[:100]
    if safe and safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
