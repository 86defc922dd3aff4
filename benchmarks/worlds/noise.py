"""How healthy parts differ from each other and from trial to trial: as real fleets did, or by a normal law."""

import csv
import statistics
from collections import defaultdict

from benchmarks.simulator import Noise

HICCUPS = Noise().hiccups
_FILES = ("frontera-resnet.csv", "frontera-pagerank.csv", "h100-10-nodes.csv")
# The sources label no node as sick. One that steadily misses the suite's limit for GPUs is not a healthy sample.
_SLOWEST_HEALTHY = 0.9


class Gaussian:
    """Every draw is a factor on speed. The kinds of part are compute, memory, pcie, nvlink, rail and fabric."""

    def __init__(self, noise=None):
        self.noise = noise or Noise()

    def __str__(self):
        return (
            f"Gaussian, with standard deviations of {self.noise.between_devices:.0%} between devices"
            f" and {self.noise.between_runs:.0%} between trials"
        )

    def parts(self, dice, kind, count):
        """What one node's parts of a kind were born with."""
        # A part beyond three deviations is not one to call healthy.
        return [1 + self.noise.between_devices * max(-3, min(3, dice.gauss(0, 1))) for _ in range(count)]

    def path(self, dice, kind):
        """What a path through the network has, besides its ends, each time that it is taken."""
        return 1

    def trial(self, dice, kind):
        return dice.gauss(1, self.noise.between_runs)


class Resampled:
    """Draws like `Gaussian`, from real readings. The 17-node fleet is left out, since its fabric is sick."""

    def __init__(self, folder):
        resnet, pagerank, h100 = (_speeds(folder / name) for name in _FILES)
        compute, memory = _by_device(resnet["resnet"]), _by_device(pagerank["pagerank"])
        inside = [speed for job, found in h100.items() if "-node-" in job for _, _, speed in found]
        # No fleet measured PCIe, so it varies as the memory-bound job did.
        self._nodes = {"compute": _nodes(compute), "memory": _nodes(memory), "pcie": _nodes(memory)}
        self._trials = {"compute": _scatter(compute), "memory": _scatter(memory), "pcie": _scatter(memory)}
        self._trials |= dict.fromkeys(("nvlink", "rail", "fabric"), inside)
        # Each pair was read once. Its offset is taken to last, which is the harder case, as no retest undoes it.
        self._paths = {
            kind: [speed for job, found in h100.items() if job.endswith(ending) for _, _, speed in found]
            for kind, ending in (("rail", "-pair-1gpu"), ("fabric", "-pair-8gpu"))
        }

    def __str__(self):
        return f"resampled from real fleets ({', '.join(_FILES)})"

    def parts(self, dice, kind, count):
        # The GPUs come from one real node, since they share its cooling.
        return dice.choices(dice.choice(self._nodes[kind]), k=count) if kind in self._nodes else [1] * count

    def path(self, dice, kind):
        return dice.choice(self._paths[kind])

    def trial(self, dice, kind):
        found = self._trials[kind]
        return found[int(dice.random() * len(found))]


def noise_from(folder):
    return Resampled(folder) if all((folder / name).is_file() for name in _FILES) else Gaussian()


def _speeds(path):
    """By job: each reading's nodes, device and speed as a share of the job's median."""
    jobs = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["value"]:
                speed = float(row["value"]) ** (1 if row["better"] == "higher" else -1)
                jobs[row["job"]].append((row["nodes"], row["device"], speed))
    medians = {job: statistics.median(speed for _, _, speed in found) for job, found in jobs.items()}
    return {job: [(*place, speed / medians[job]) for *place, speed in found] for job, found in jobs.items()}


def _by_device(readings):
    devices = defaultdict(list)
    for node, device, speed in readings:
        devices[node, device].append(speed)
    return devices


def _nodes(devices):
    nodes = defaultdict(list)
    for (node, _), speeds in devices.items():
        nodes[node].append(statistics.median(speeds))
    return [speeds for speeds in nodes.values() if min(speeds) >= _SLOWEST_HEALTHY]


def _scatter(devices):
    """Each reading against the device's others, since a median that includes the reading would hide some scatter."""
    return [
        speed / statistics.median(speeds[:index] + speeds[index + 1 :])
        for speeds in devices.values()
        for index, speed in enumerate(speeds)
    ]
