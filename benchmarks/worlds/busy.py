"""A simulated cluster whose speed depends on when a trial runs, and on what runs beside it."""

import random
from collections import Counter
from dataclasses import dataclass

from benchmarks.worlds.fleet import PhysicalFleet, hops_of

_HICCUP_SECONDS = 15
# With this many ways through the spine for each node of a rack, a tenth of the flows of a full round collide.
_PATHS_FOR_EACH_NODE = 8


@dataclass
class BusyFleet(PhysicalFleet):
    """A hiccup passes here too, so it takes less from a longer trial."""

    def __post_init__(self):
        super().__post_init__()
        self.disturbed = {}
        """By node: the factor on all that it does, and the start and the end of that."""
        self.power_caps = {}
        """By rack: the factor on its GPUs while most of its nodes are under load."""
        self.spine_capacity = None
        """The share of a rack's nodes that can send through the spine at full speed."""
        self.hashes_flows = False
        """Each flow keeps to one way through the spine, and halves its speed where another takes the same."""
        self.tenants = {}
        """By rack: the starts and ends of the times in which others take half of its uplink."""
        self._period, self._leaving = (0, 0), None

    def _results(self, trial, job, slots):
        self._period = self.clock, self.clock + (trial.seconds(job) or self.costs.steps)
        return super()._results(trial, job, slots)

    def _begin(self, trials):
        self._leaving = None
        super()._begin(trials)

    def _during(self, factor, start, end):
        """The mean effect on this trial of a factor that holds only for a time."""
        began, ended = self._period
        return 1 - (1 - factor) * max(0, min(end, ended) - max(start, began)) / (ended - began)

    def hiccup(self):
        return self._during(super().hiccup(), self.clock, self.clock + _HICCUP_SECONDS)

    def luck(self, kind, nodes):
        disturbances = [self._during(*self.disturbed[name]) for name in nodes if name in self.disturbed]
        return super().luck(kind, nodes) * min(disturbances, default=1)

    def tflops(self, slot):
        rack = self.rack.get(slot[0])
        if rack not in self.power_caps:
            return super().tflops(slot)
        loaded = sum(self.rack[name] == rack for trial in self.running.values() for name in trial.nodes)
        return super().tflops(slot) * (self.power_caps[rack] if 2 * loaded > self.rack_size else 1)

    def _slowest_flow(self, hops, rails):
        leaving = [hop for hop in hops if self.rack[hop[0]] != self.rack[hop[1]]]
        shares = [1, *(share for hop in leaving for share in self._shares_of(hop, rails))]
        return super()._slowest_flow(hops, rails) * min(shares)

    def _shares_of(self, hop, rails):
        for rack in (self.rack[name] for name in hop):
            yield from (self._during(0.5, *period) for period in self.tenants.get(rack, ()))
            if self.spine_capacity:
                yield self.spine_capacity * self.rack_size / max(1, self._flows_out()[rack])
            if self.hashes_flows:
                yield from (0.5 for rail in rails if self._flows_out()[rack, rail, self._way(hop, rail)] > 1)

    def _flows_out(self):
        """Counts the nodes that send out of each rack, and the flows on each way through the spine."""
        if self._leaving is None:
            self._leaving, senders = Counter(), set()
            for trial in self.running.values():
                for hop in hops_of(self._jobs[trial.job].params.get("op"), trial.nodes) if trial.nodes[1:] else ():
                    racks = {self.rack[name] for name in hop}
                    if len(racks) > 1:
                        senders.update(hop)
                        rails = range(self.gpus if self.hashes_flows else 0)
                        self._leaving.update((rack, rail, self._way(hop, rail)) for rack in racks for rail in rails)
            self._leaving.update(self.rack[name] for name in senders)
        return self._leaving

    def _way(self, hop, rail):
        return random.Random(f"{self.seed}{sorted(hop)}{rail}").randrange(_PATHS_FOR_EACH_NODE * self.rack_size)
