from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core import hosts


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.sets(st.from_regex(r"[a-c]{0,2}(-[0-9])?[0-9]{0,3}x?", fullmatch=True).filter(bool), min_size=1))
def test_folded_host_ranges_expand_to_the_same_hosts(names):
    assert sorted(hosts.expand(hosts.fold(names))) == sorted(names)
