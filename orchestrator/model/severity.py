"""The three verdicts, and how findings add up to one."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]
Severity = Literal["fail", "inconclusive", "warning"]


def verdict_of(severities: Iterable[Severity | Verdict]) -> Verdict:
    """`fail` if any is a failure, else `inconclusive` if any is, else `pass`. Warnings play no part."""
    seen = set(severities)
    return "fail" if "fail" in seen else "inconclusive" if "inconclusive" in seen else "pass"
