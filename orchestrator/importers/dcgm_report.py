"""The layouts of `dcgmi diag -j` in DCGM 2, 3 and 4, which follow dcgmi/Diag.cpp of NVIDIA/DCGM."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field, field_validator, model_validator

_RENAMED = {"memory": "gpu-memory", "blacklist": "denylist", "eud-test": "eud", "cpu-eud-test": "cpu-eud"}


def _as_list(given: Any) -> Any:
    """Makes a list without empty items. Older versions give one item bare, and null for a GPU that was not tested."""
    return [item for item in (given if isinstance(given, list) else [given]) if item not in (None, "")]


_Item = TypeVar("_Item")
_Several = Annotated[list[_Item], BeforeValidator(_as_list)]
_Index = Annotated[int, Field(ge=0, lt=1024)]


class Error(BaseModel):
    """One of DCGM's errors, which it calls warnings whatever the status."""

    warning: str
    error_id: int = 0

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"warning": given} if isinstance(given, str) else given


class Result(BaseModel):
    """How a test ended on some GPUs, on another entity, or as a whole."""

    status: str
    gpu_ids: _Several[_Index] = Field(default=[], validation_alias=AliasChoices("gpu_ids", "gpu_id"))
    entity_group: str = "GPU"
    entity_id: int | None = None
    warnings: _Several[Error] = []
    info: _Several[str] = []

    @model_validator(mode="before")
    @classmethod
    def _gpu_of_entity(cls, given: Any) -> Any:
        if isinstance(given, dict) and "entity_id" in given and given.get("entity_group", "GPU") == "GPU":
            return given | {"gpu_ids": given["entity_id"]}
        return given

    @field_validator("gpu_ids", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        return given.split(",") if isinstance(given, str) else given

    @property
    def ending(self) -> str:
        return self.status.lower()

    @property
    def is_skipped(self) -> bool:
        return self.ending in ("skip", "not run")

    @property
    def entity(self) -> str:
        if self.gpu_ids:
            return f"GPU {','.join(map(str, self.gpu_ids))}"
        return "" if self.entity_id is None else f"{self.entity_group} {self.entity_id}"


class Test(BaseModel):
    """One plugin or deployment check. DCGM 4 adds the summary, and has all those checks in one test."""

    name: str = Field(pattern="[A-Za-z]", max_length=50)
    results: _Several[Result] = []
    test_summary: Result | None = None

    @property
    def job(self) -> str:
        name = "-".join(re.findall("[a-z0-9]+", self.name.lower()))
        return f"dcgm-{_RENAMED.get(name, name)}"

    @property
    def title(self) -> str:
        return f"DCGM's {re.sub('(?i)[ _]test$', '', self.name)} test"

    def all_results(self) -> list[Result]:
        """Returns the results, with the summary if it adds a warning or a status to them."""
        if (summary := self.test_summary) is None:
            return self.results
        only_in_summary = [
            error for error in summary.warnings if not any(error in result.warnings for result in self.results)
        ]
        if only_in_summary or all(result.ending != summary.ending for result in self.results):
            return [*self.results, summary.model_copy(update={"warnings": only_in_summary})]
        return self.results


class _Category(BaseModel):
    """Deployment, Integration, Hardware or Stress."""

    category: str
    tests: _Several[Test] = []


class _Diagnostic(BaseModel):
    """The tests, or why they could not be run."""

    test_categories: _Several[_Category] = []
    runtime_error: str | None = None
    warning: str | None = Field(default=None, validation_alias="Warning")


class _Entity(BaseModel):
    """A GPU or a CPU."""

    entity_id: _Index
    device_id: str = ""


class _EntityGroup(BaseModel):
    """The entities of one kind that DCGM 4 was asked to test."""

    entity_group: str
    entities: list[_Entity] = []


class Report(BaseModel):
    """One run or, with `--iterations`, several runs on one node."""

    diagnostic: _Diagnostic = Field(
        default=_Diagnostic(), validation_alias=AliasChoices("DCGM Diagnostic", "DCGM GPU Diagnostic")
    )
    runtime_error: str | None = None
    entity_groups: list[_EntityGroup] = []
    device_ids: _Several[str] = Field(default=[], validation_alias="GPU Device IDs")
    version: str = Field(default="", validation_alias=AliasChoices("version", AliasPath("metadata", "version")))
    iterations: _Several["Report"] = []
    overall: str = Field(default="Pass", validation_alias="Overall Result")

    @property
    def gpus(self) -> list[_Entity]:
        return [entity for group in self.entity_groups if group.entity_group == "GPU" for entity in group.entities]
