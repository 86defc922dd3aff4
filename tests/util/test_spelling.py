import pytest

from orchestrator.util.spelling import common_spellings


@pytest.mark.parametrize(
    ("sources", "changed"),
    [
        ([["GPU1"], ["gpu1"]], {"gpu1": "GPU1"}),
        ([["a.example.com"], ["A"]], {"A": "a.example.com"}),
        ([["a"], ["a.example.com"]], {"a.example.com": "a"}),
        ([["\u00e9"], ["e\u0301"]], {"e\u0301": "\u00e9"}),
        ([["a", "A"], ["a.example.com"]], {}),
        ([["a", "a.x"], ["a.y"], ["A.X"]], {"A.X": "a.x"}),
        ([["10"], ["10.0.0.1"]], {}),
        ([["a.x"], ["a.y"]], {}),
    ],
)
def test_a_node_gets_its_first_spelling_unless_one_source_has_both(sources, changed):
    common, ambiguous = common_spellings(sources)
    assert ({name: spelled for name, spelled in common.items() if name != spelled}, ambiguous) == (changed, {})


def test_a_short_name_of_two_full_ones_is_ambiguous():
    assert common_spellings([["a.x", "a.y"], ["A"]]).ambiguous == {"A": ["a.x", "a.y"]}
