"""What the sampler would see of an H100 under a burn. The curves are made up, to have something to draw."""

import math
import random

from orchestrator.model.health import GpuLoad
from orchestrator.model.load_series import rounded, thinned

_EVERY = 16
"""Seconds between readings. The sampler's one would give the same thinned curves, more slowly."""
_IDLE_C, _SLOWDOWN_C = 35, 87
_SECONDS_TO_WARM = 60
_THERMAL = "software thermal slowdown"


def under_load(uuid, seconds, speed=1, droop=None):
    """`speed` is a factor on its clock, and `droop` one of `PhysicalFleet.drooping`. It has dice of its own."""
    dice = random.Random(uuid)
    warm, watts, mhz = dice.uniform(64, 74), dice.uniform(660, 685), dice.uniform(1440, 1500)
    factor, after = droop or (1, math.inf)
    points = []
    for now in range(_EVERY, int(seconds) + 1, _EVERY):
        temperature = warm - (warm - _IDLE_C) * math.exp(-now / _SECONDS_TO_WARM)
        temperature += (_SLOWDOWN_C - temperature) * min(1, now / after)
        share = speed * (factor if now >= after else 1)
        power, clock = watts * share + dice.uniform(-8, 8), 15 * round(mhz * share / 15 + dice.uniform(-1, 1))
        points.append(rounded(now, temperature + dice.uniform(-0.7, 0.7), power, clock, [_THERMAL] * (now >= after)))
    hot = sum(bool(point.throttled) for point in points)
    return GpuLoad(
        samples=len(points) * _EVERY,
        throttled={_THERMAL: hot * _EVERY} if hot else {},
        max_temperature_c=max((point.temperature_c for point in points), default=None),
        max_power_w=max((point.power_w for point in points), default=None),
        min_sm_clock_mhz=min((point.sm_clock_mhz for point in points), default=None),
        series=thinned(points),
    )
