"""Failures that a later check could not find again: fatal lines of the kernel's log, and those of `--active`."""

from collections.abc import Container

from orchestrator.model.health import Health
from orchestrator.report.model import Finding
from orchestrator.report.wording import Gist
from orchestrator.util.spec import Fact


class Standing(Fact):
    """A failure, in the words of the check that found it."""

    key: str
    """The same for one fault in every check."""
    boot_id: str | None
    found_at: str
    finding: Finding
    gist: Gist
    """A finding's JSON leaves this out."""

    def holds(self, now: Health, passed: Container[tuple[str, str | None]]) -> bool:
        """`passed` has each job that this check passed, with each GPU that it ran on and with None for all of them."""
        finding = self.finding
        if finding.kind != "wrong":
            return self.boot_id == now.boot_id and (finding.job, finding.uuid) not in passed
        # As in a sign-off, a wrong result stays with its GPU.
        may_be_there = not now.gpus or any(gpu.uuid in (finding.uuid, None) for gpu in now.gpus)
        return self.boot_id == now.boot_id or bool(finding.uuid and may_be_there)

    @property
    def recalled(self) -> Finding:
        finding = self.finding
        if finding.kind == "wrong" and finding.uuid:
            until = "the GPU is replaced"
        elif finding.job and finding.kind != "wrong":
            until = "`check --active` passes, the machine restarts"
        else:
            until = "the machine restarts"
        stands = f"It stands until {until}, or `check --forget`."
        words = {
            "message": f"{finding.message} (found {self.found_at})",
            "remedy": f"{finding.remedy} {stands}" if finding.remedy else stands,
        }
        return finding.model_copy(update=words | {"gist": self.gist})
