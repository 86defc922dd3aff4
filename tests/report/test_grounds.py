"""A finding's sentence gives the grounds that its verdict really rests on."""

import pytest

from tests.support.fleets import FLOOR
from tests.support.scenarios import each, findings_of, run


@pytest.mark.parametrize(
    ("size", "faults", "scope", "options", "words"),
    [
        (2, {1: "died"}, "node", {}, "confirmed by 1 retest"),
        (2, {1: "wrong"}, "node", {}, "in phase 'timed steps': planted"),
        (4, {1: ["died"]}, "node", {}, "once, then passed"),
        (4, {1: ["slow"]}, "node", {"retests": 0}, "no retest has confirmed it"),
        (3, each(3, "died"), "node", {}, "as did all 3 nodes"),
        (3, each(3, "died") | {3: "hung"}, "node", {}, "none of the 3 nodes completed the job"),
        (6, {1: "slow"}, "pair", {}, "when paired with each of"),
        (2, {1: "slow"}, "pair", {}, "this node's, its partner's or their link's"),
    ],
)
def test_the_sentence_gives_the_grounds(size, faults, scope, options, words):
    (finding,) = findings_of(run(size, faults, scope, FLOOR, **options), 1)
    assert words in finding.message
