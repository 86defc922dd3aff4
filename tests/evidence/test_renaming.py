"""A record's events, with other names for some of its nodes."""

from orchestrator.evidence.renaming import Renamer
from orchestrator.model.events import RankFinished, RankResult


def test_an_error_keeps_its_owner_under_another_name():
    result = RankResult.model_construct(node="a", reported_by="a")
    renamed = Renamer({"a": "a.site"})(RankFinished.model_construct(result=result)).result
    assert (renamed.node, renamed.reported_by) == ("a.site", "a.site")
