"""What the record holds about an AMD GPU, beyond what all GPUs have."""

from pydantic import Field

from orchestrator.util.spec import Fact


class BadPages(Fact):
    """How many pages of a GPU's memory the driver has found bad."""

    retired: int = 0
    pending: int = 0
    """Still in use."""
    failed: int = 0
    """Could not be retired."""


class AmdState(Fact):
    """None is a value that the driver does not give."""

    has_driver: bool = True
    library_error: str | None = None
    """Why amdsmi says nothing of this GPU."""
    partition: str | None = None
    """Its compute partition mode. SPX is one whole GPU."""
    ecc_deferred: int | None = None
    """Uncorrectable errors in data that nothing has read yet."""
    uncorrected_blocks: list[str] = Field(default_factory=list)
    """The parts of the chip that count uncorrected errors, such as `umc` for its memory."""
    bad_pages: BadPages | None = None
    xgmi_links: str | None = None
    """A letter for each link: U for up, D for down, X for disabled."""
    xgmi_errors: int | None = None
    pcie_naks_sent: int | None = None
    pcie_naks_received: int | None = None
    reports_throttling: bool = False
