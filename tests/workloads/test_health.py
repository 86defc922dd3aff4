from tests.support import plants
from tests.support.ranks import run


def test_a_rule_on_health_is_not_skipped_where_nothing_can_be_read():
    run("health", plant=plants.nothing_readable).fails("not_applicable", "not checked")
    assert run("health", plant=plants.nothing_readable, accept={"active_ports": {"min": 8}}).metrics == {}
