"""The file that `signoff --notes` takes: who signs, what was repaired, and what is accepted as it is."""

import re
from datetime import datetime, timezone
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from orchestrator.util.spec import Spec
from orchestrator.util.units import Hosts, Text


class Period(NamedTuple):
    """A time as it was written, and what it covers in seconds since 1970: a whole day, a minute or a second."""

    written: str
    start: float
    end: float


def _period(value: object) -> Period:
    written = str(value).strip()
    form = re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:[\d.]+)? ?(Z|[-+][\d:]+))?", written, re.IGNORECASE)
    mistake = ValueError(f"'{written}' is not a day, or a time with its zone. Write it like 2027-01-04T09:00Z.")
    if not form:
        raise mistake
    try:
        moment = TypeAdapter(datetime).validate_python(written[:11] + written[11:].replace(" ", ""))
    except ValidationError:
        raise mistake from None
    start = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return Period(written, start, start + (1 if form[2] else 60 if form[1] else 86400))


class Parties(Spec):
    """Who signs, and for what."""

    buyer: Text | None = None
    vendor: Text | None = None
    contract: Text | None = None


class Repair(Spec):
    """Work that was done on some nodes."""

    node: Hosts
    part: Text = Field(min_length=1, description="What was replaced, in your words.")
    at: Annotated[Period, BeforeValidator(_period)] = Field(description="A day, or a time like `2027-01-04T09:00Z`.")
    note: Text = ""


class Waiver(Spec):
    """A check that some nodes need not meet."""

    node: Hosts
    check: Text = Field(min_length=1, description="A job, a health source, `gpus_per_node`, `gpu` or `versions`.")
    reason: Text = Field(min_length=1)


class Notes(Spec):
    """The file that `signoff --notes` and `retest --notes` take."""

    parties: Parties = Field(default_factory=Parties)
    repairs: list[Repair] = Field(default_factory=list)
    waivers: list[Waiver] = Field(default_factory=list)
