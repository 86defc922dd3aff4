from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.util import hosts


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.sets(st.from_regex(r"[a-c]{0,2}(-[0-9])?[0-9]{0,3}x?", fullmatch=True).filter(bool), min_size=1))
def test_folded_host_ranges_expand_to_the_same_hosts(names):
    assert sorted(hosts.expand(hosts.fold(names))) == sorted(names)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.sets(st.from_regex(r"x0?[0-2]c[01](s(0?[89]|10))?n[01]", fullmatch=True), min_size=1, max_size=40))
def test_so_do_names_with_several_numbers(names):
    assert sorted(hosts.expand(hosts.fold(names))) == sorted(names)


def test_each_number_of_a_name_is_folded():
    names = [f"x{rack}c0s{slot}b{board}n0" for rack in (31, 32, 33) for slot in (1, 7, 13) for board in (0, 1)]
    assert hosts.fold(names) == "x[31-33]c0s[1,7,13]b[0-1]n0"
    assert hosts.fold(names[:-1]) == "x33c0s13b0n0,x33c0s[1,7]b[0-1]n0,x[31-32]c0s[1,7,13]b[0-1]n0"


def test_a_long_list_in_brief_names_the_first_and_counts_the_others():
    names = [f"gpu{number:03}" for number in range(1, 200, 2)]
    assert hosts.in_brief(names) == "gpu[001,003,005,007,009,011] and 94 more"
    assert hosts.in_brief(names[:3]) == "gpu[001,003,005]"
    assert hosts.in_brief(["a" * 50, "b" * 50]) == "a" * 50 + " and 1 more"


def test_only_host_lists_are_abridged_in_a_sentence():
    listed = hosts.fold(f"x{rack}c0s{rack % 7}b0n0" for rack in range(4000, 4060))
    assert hosts.abridged(f"lost {listed}, again.") == f"lost {hosts.in_brief(hosts.expand(listed))}, again."
    assert len(hosts.in_brief(hosts.expand(listed))) <= 40 < len(listed)
    for other in ("shape [4096,1024,512,256,128,64,32,16,8,4,2,1,0,7,9]", "a[" * 30, "z" * 99, "n[1-9999999]" * 4):
        assert hosts.abridged(other) == other
