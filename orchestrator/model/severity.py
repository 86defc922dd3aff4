"""The three verdicts, and how findings add up to one."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]
Severity = Literal["fail", "inconclusive", "warning"]


def verdict_of(severities: Iterable[Severity | Verdict]) -> Verdict:
    """One failure is enough to fail, and one doubt is enough not to pass. Warnings decide nothing."""
    seen = set(severities)
    return "fail" if "fail" in seen else "inconclusive" if "inconclusive" in seen else "pass"
