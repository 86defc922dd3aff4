"""What a metric's name says about the values that it can have. Users and other tools choose most names."""

import re
from functools import lru_cache
from typing import Literal

Quantity = Literal["signed", "count", "rate_or_time"]

# The first kind that has a word of the name decides, so `errors_per_sec` may be zero and `clock_offset_us` negative.
_WORDS: dict[Quantity, re.Pattern[str]] = {
    "signed": re.compile(
        r"loss|error|temp|temperature|celsius|diff|difference|delta|change|offset|skew|drift|droop|margin|dbm?"
        r"|pct|percent|percentage|%|fraction|overhead|wait|waiting|stalls?|stalled|idle|throttled?|throttling"
        r"|jitter|spread|std|stddev|stdev|deviation|variance"
    ),
    "count": re.compile(
        r"count|num|errors|errs?|wrong|bad|failures?|failed|faults|faulty|mismatches|ecc|xids?|retries|retransmits"
        r"|replays|timeouts|drops?|dropped|discards|lost|skipped|breaks|recompilations|passed"
    ),
    "rate_or_time": re.compile(
        r"speed|rate|throughput|goodput|bandwidth|(bus|alg|mem)?bw|[kmgtp]?(fl)?ops|[kmgt]i?(bps|bs|bit)|[ifqrst]ps"
        r"|iops|[kmg]?hz|latency|lat|rtt|ttft|(run|wall|step)?time|duration|elapsed|t|s|[mun\u00b5\u03bc]s"
        r"|(milli|micro|nano|[mun])?sec(ond)?s?|minutes|hours"
    ),
}


@lru_cache(maxsize=4096)
def quantity_of(metric: str) -> Quantity | None:
    """None for a name that does not tell. `busBw`, `latency (us)` and `GB/s` are split into words too."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", metric)
    words = re.findall(r"[^\W\d_]+|%", f"{metric} {spaced}".lower())
    return next((kind for kind, known in _WORDS.items() if any(map(known.fullmatch, words))), None)
