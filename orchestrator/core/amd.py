"""What the record holds about an AMD GPU, beyond what all GPUs have."""

from orchestrator.core.spec import Fact


class AmdState(Fact):
    """None is a value that the driver does not give."""
