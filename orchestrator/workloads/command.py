import re
import tempfile
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field, field_validator

from orchestrator.compute import tracked
from orchestrator.model import endings
from orchestrator.model.job import Better, Metric, Subject
from orchestrator.model.scope import LAYOUTS, Scope
from orchestrator.util.errors import SetupError
from orchestrator.util.spec import Spec
from orchestrator.util.units import Text
from orchestrator.workloads import patterns
from orchestrator.workloads.base import FullRank, Params, Workload, higher, lower

_MOST_UNSTARTED = 100


class Pattern(Spec):
    """How to find one metric in a command's output."""

    pattern: Text = Field(description="A regular expression whose first group is the number. The last match counts.")
    better: Better = Field("higher", description="Which way the metric improves.")
    total: bool = Field(False, description="The number is the whole group's, and grows with the group.")
    counts_errors: bool = Field(False, description="Any match above 0 is a wrong result.")

    @field_validator("pattern")
    @classmethod
    def _can_find_a_number(cls, pattern: str) -> str:
        patterns.check(pattern)
        return pattern


class CommandParams(Params):
    """The parameters of `command`."""

    argv: list[Text] = Field(["true"], min_length=1, description="The command, which runs without a shell.")
    metrics: dict[Text, Pattern] = Field(
        default_factory=dict,
        description="By name, how to find each metric in the output: `pattern`, `better`, `total` and `counts_errors`.",
    )
    once_per_node: bool = Field(False, description="Start one process on each node, with all its GPUs.")
    artifacts: list[Annotated[Text, Field(max_length=200)]] | None = Field(
        None, description="Files to bring back, like `metrics*.json`, up to 32MiB for each node and trial."
    )

    @field_validator("artifacts")
    @classmethod
    def _stay_in_the_working_folder(cls, artifacts: list[str] | None) -> list[str] | None:
        for pattern in artifacts or ():
            path = PurePath(pattern)
            if path.is_absolute() or ".." in path.parts or pattern.startswith("~"):
                raise ValueError(f"'{pattern}' is outside the working folder. Have the command copy it there.")
            if not path.parts or any("**" in part and part != "**" for part in path.parts):
                raise ValueError(f"'{pattern}' is no pattern of files. Write it like out, *.json or **/*.json.")
        return artifacts


class Command(Workload):
    """Runs your program on every rank, with torchrun's variables."""

    Params = CommandParams
    params: CommandParams
    imports = ()
    uses_device = False
    metrics = {
        "run_time_sec": lower("From start to exit."),
        "step_time_ms": lower("This and the rest need `orchestrator.track`.", combine="mean"),
        "tokens_per_sec": higher("Of the whole group.", shared=True, total=True),
        "samples_per_sec": higher("Of the whole group.", shared=True, total=True),
        "tflops": higher("Per device.", shared=True),
        "mfu_pct": higher("`tflops` / the GPU's dense peak.", shared=True),
        "checkpoint_stall_sec": lower("Training time lost to one checkpoint."),
        "training_time_pct": higher("Run time spent in steps.", shared=True),
    }

    @classmethod
    def metrics_for(cls, params: Any) -> dict[str, Metric]:
        declared = {
            name: Metric(
                better="lower" if given.counts_errors else given.better,
                required=True,
                total=given.total,
                shared=given.total,
            )
            for name, given in params.metrics.items()
        }
        metrics = declared | {name: metric for name, metric in cls.metrics.items() if name not in declared}
        of_the_node = {"shared": True} if params.once_per_node else {}
        return {name: metric.model_copy(update=of_the_node) for name, metric in metrics.items()}

    @classmethod
    def scopes_for(cls, params: Any) -> tuple[Scope, ...]:
        return tuple(scope for scope in cls.scopes if not (params.once_per_node and LAYOUTS[scope].per_device))

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "any_device" if params.once_per_node else "own_device"

    def run(self, rank: FullRank) -> dict[str, float]:
        if self.params.once_per_node and rank.local_rank:
            return {}
        wanted, matcher = self.params.metrics, patterns.Matcher()
        printed: dict[str, str | None] = {}
        unstarted: dict[str, endings.Ending] = {}

        def read(lines: str) -> None:
            if len(unstarted) < _MOST_UNSTARTED:
                unstarted.update(endings.missing_programs(lines))
            for name, given in wanted.items():
                for captured, line in matcher.find(name, given.pattern, lines, every=given.counts_errors):
                    printed[name] = captured
                    # After an error a tool may reset its count, hang or exit badly, so fail at once.
                    if given.counts_errors:
                        rank.check(_number(name, captured) <= 0, f"{name} is {captured}, in '{line}'")

        with matcher, tempfile.NamedTemporaryFile("r", prefix="track-") as calls:
            env = {"ORCHESTRATOR_TRACK_FILE": calls.name, "ORCHESTRATOR_SEED": str(self.params.seed)}
            seconds = rank.spawn(self.params.argv, env, read, for_the_node=self.params.once_per_node)
            script = tracked.read(calls)
        self._require_its_programs(unstarted, is_mute=bool(wanted) and not printed and rank.rank == 0)
        metrics = script.metrics(seconds, rank.world_size, rank.info.peaks) | {"run_time_sec": seconds}
        metrics = {name: value for name, value in metrics.items() if name not in wanted}
        if script.steps:
            rank.keep("step", script.step_seconds)
            rank.details["tracked"] = script.settings | {"steps": script.steps, "epochs": script.epochs}
        return metrics | {name: _number(name, captured) for name, captured in printed.items()}

    def _require_its_programs(self, unstarted: dict[str, endings.Ending], *, is_mute: bool) -> None:
        """Raises SetupError if the output says that a program was not found, although the command exited with 0.

        Libraries probe for programs that they can do without, so one counts only if `argv` names it, or if the first
        rank printed no metric.
        """
        named = {PurePath(word).name for word in re.findall(r"[\w./+-]+", " ".join(self.params.argv))}
        for program, ending in unstarted.items():
            if is_mute or PurePath(program).name in named:
                raise SetupError(f"the command ran only in part: {ending.explained}")


def _number(name: str, captured: str | None) -> float:
    try:
        return float(captured or "")
    except ValueError:
        raise SetupError(f"the pattern of '{name}' captured {captured!r}, which is no number.") from None
