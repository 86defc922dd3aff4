"""Finds the nodes of a run: those that were selected and, for a retest, enough free partners."""

import dataclasses
from collections.abc import Callable

from orchestrator.executor.naming import RayNode
from orchestrator.executor.node import Node
from orchestrator.executor.preflight import LOST_EARLY, Preflight, free_nodes
from orchestrator.executor.selection import Selection, lacking_partners
from orchestrator.model.events import FleetFound
from orchestrator.model.health import Health
from orchestrator.model.plan import Plan
from orchestrator.util import hosts
from orchestrator.util.secrets import Secrets


class Survey:
    """Runs preflight on batches of nodes. A partner that fails it is given back, and the next one is tried."""

    def __init__(
        self,
        plan: Plan,
        selection: Selection,
        nodes: dict[str, Node],
        new_preflight: Callable[[Selection], Preflight],
        secrets: Secrets,
    ) -> None:
        """Each node is put into `nodes` before it is claimed, so that the caller can close it after an interrupt."""
        self._plan = plan
        self._selection = selection
        self._nodes = nodes
        self._new_preflight = new_preflight
        self._secrets = secrets
        self._untried_spares = dict(selection.spares)
        self._partners: set[str] = set()
        self._left_out = dict(selection.left_out)
        self._unusable: dict[str, str] = {}
        self.health: dict[str, Health] = {}

    async def run(self) -> None:
        batch = self._selection.tested | self._next_partners()
        while batch:
            await self._check(batch)
            batch = self._next_partners()

    def _next_partners(self) -> dict[str, RayNode]:
        free = free_nodes(self._untried_spares, self._selection.kind)
        return {name: self._untried_spares.pop(name) for name in lacking_partners(self._plan, self._partners, free)}

    async def _check(self, batch: dict[str, RayNode]) -> None:
        preflight = self._new_preflight(dataclasses.replace(self._selection, tested=batch))
        self._nodes.update(preflight.nodes)
        await preflight.run()
        self._unusable |= preflight.unusable
        self.health |= preflight.health
        for name, node in preflight.nodes.items():
            if node.lost.done():
                self._unusable[name] = LOST_EARLY
            if name in self._selection.spares:
                await self._keep_or_give_back(name)

    async def _keep_or_give_back(self, spare: str) -> None:
        if spare in self._unusable:
            self._left_out[spare] = f"cannot be a partner: {self._secrets.hide(self._unusable.pop(spare))}"
            self.health.pop(spare, None)
            await self._nodes.pop(spare).release()
        else:
            self._partners.add(spare)
            del self._left_out[spare]

    def fleet(self, time: float) -> FleetFound:
        # A node of an earlier batch may have been lost while it waited for the partners' checks.
        lost = {name: LOST_EARLY for name, node in self._nodes.items() if node.lost.done()}
        return FleetFound(
            time=time,
            device=self._selection.kind,
            nodes=[self._nodes[name].info for name in hosts.ordered(self._nodes)],
            unusable={name: self._secrets.hide(reason) for name, reason in (self._unusable | lost).items()},
            left_out=self._left_out,
            bystanders=[name for name in self._selection.spares if name not in self._partners],
        )
