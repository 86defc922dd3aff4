"""report.html, in a real browser."""

import io
import re
import shutil

import pytest
from pypdf import PdfReader

from benchmarks.dozen_faults import SickFleet
from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.report import formats, page
from orchestrator.report.page import promised
from orchestrator.report.view import View
from tests.support import studies
from tests.support.browser import LAPTOP, chromium, opened, wait_for_charts
from tests.support.views import HOSTILE, hostile_view, large_view, sick

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    def show(view, **options):
        (folder / "report.html").write_text(view if isinstance(view, str) else page.render(view))
        return opened(browser, folder / "report.html", **options)

    with chromium(folder) as browser:
        yield show


@pytest.fixture(scope="module")
def fleet():
    return SickFleet(128, rack_size=16)


@pytest.fixture(scope="module")
def view(fleet):
    return View(fleet.run(fleet.planned("acceptance")))


@pytest.fixture(scope="module")
def dozen(view):
    return page.render(view)


def is_on_the_first_screen(element):
    box = element.bounding_box()
    return box["y"] + box["height"] <= LAPTOP["height"] and box["x"] + box["width"] <= LAPTOP["width"]


def point_at(tab, point):
    """plotly.js takes the pointer on a layer above its points, so the mouse goes to the point's place."""
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tab.mouse.move(*place)
    return place, tab.locator(".hovertext").text_content()


def open_panel(tab):
    tab.wait_for_selector("dialog[open]")
    wait_for_charts(tab)
    return tab.locator("#panel")


def area(tab, name):
    return tab.locator(".area").filter(has=tab.get_by_role("heading", name=name, exact=True))


def test_the_first_screen_says_what_is_usable_which_rack_is_bad_and_what_to_do(show, fleet, view, dozen):
    usable = formats.renderer("passed-nodes")(view).split()
    with show(dozen) as tab:
        # 12 nodes have faults, 16 are in the bad rack, and one is an end of the bad link.
        assert len(usable) == 128 - 12 - 16 - 1
        assert tab.locator("h1").inner_text() == "✗ FAIL 792 of 1,024 GPUs usable"
        assert tab.locator(".rack.has-failed .name").all_inner_texts() == ["✗ r7"]
        assert [rack.locator(".tiles a").count() for rack in tab.locator(".rack").all()] == [16] * 8
        rows = {row.locator("th").inner_text(): row for row in tab.locator("#faults tbody tr").all()}
        assert rows.keys() == {*fleet.faults.values(), "r7", "gpu0001 - gpu0002"}
        assert all(map(is_on_the_first_screen, [tab.locator("#map"), *rows.values()]))
        _, part, cause, action = rows[fleet.faults["nic"]].locator("td").all_inner_texts()
        assert (part, action) == ("NIC 2", "Reseat its cable and adapter, then retest")
        assert re.search(r"2\d(\.\d)? GB/s.* 4\d", cause)


def test_the_map_needs_no_colour(show, fleet, dozen):
    with show(dozen) as tab:
        tiles = tab.locator(".tiles a").evaluate_all("all => all.map(tile => [tile.ariaLabel, tile.textContent])")
    assert {(re.search(r": ([\w ]+)", label)[1], mark) for label, mark in tiles} == {
        ("usable", ""),
        ("held back", "↓"),
        ("failed", "✗"),
        ("inconclusive", "?"),
    }
    assert {label.partition(":")[0] for label, mark in tiles if mark in ("✗", "?")} == set(fleet.faults.values())


def test_each_promise_has_one_chart_with_its_peak_limit_and_spread(show, dozen):
    with show(dozen) as tab:
        assert tab.locator(".area h3").all_inner_texts() == [*promised.PROMISED, "Host"]
        assert tab.locator(".js-plotly-plot").count() == 7
        peak, limit, median, spread = area(tab, "Compute").locator(".row").first.locator("dd").all_inner_texts()
        assert (peak, limit) == ("989 TFLOP/s", "≥ 657\n✗ 2 miss it")
        assert median == "730 TFLOP/s\n74% of peak"
        assert spread.endswith("gpu0012, GPU 6")
        area(tab, "Memory").locator("summary").click()
        wait_for_charts(tab)
        assert tab.locator(".js-plotly-plot").count() == 9


def test_a_point_names_its_node_and_a_click_opens_the_evidence(show, fleet, view, dozen):
    name = fleet.faults["slower"]
    finding = view.nodes[name].findings[0]
    with show(dozen) as tab:
        place, label = point_at(tab, area(tab, "Compute").locator(".trace").last.locator(".point").first)
        assert label == f"{name}, GPU 6: {finding.value:.0f} TFLOP/s (misses the limit)"
        tab.mouse.click(*place)
        panel = open_panel(tab)
        assert panel.locator("h2").inner_text() == f"{name} ✗ failed"
        for words in ("must be at least 657 TFLOP/s", "peers' median", "dcgmi diag", "Chassis serial"):
            assert words in panel.inner_text()
        tab.go_back()
        tab.wait_for_selector("dialog", state="hidden")


def test_a_burn_shows_each_gpu_over_time_and_marks_the_throttling(show, fleet, dozen):
    with show(dozen) as tab:
        tab.locator("#faults").get_by_text(fleet.faults["droop"]).click()
        panel = open_panel(tab)
        assert panel.locator(".ytitle, .y2title, .y3title").all_text_contents() == [
            "temperature, °C",
            "power, W",
            "clock, MHz",
        ]
        assert re.search(r"throttling: GPU 1 from minute 5[.\d]* \(software thermal", panel.inner_text())
        lines = panel.locator("[data-kind=burn]").evaluate(
            "plot => plot.data.map(line => [line.name, line.y, line.marker.size])"
        )
    assert len(lines) == 3 * 8
    assert {name for name, _, marks in lines if any(marks)} == {"GPU 1"}
    (*_, (_, clock, marks)) = (line for line in lines if line[0] == "GPU 1")
    assert [value < 0.8 * clock[0] for value in clock] == list(map(bool, marks))


def test_the_keyboard_reaches_every_node(show, dozen):
    def focused():
        return tab.locator(":focus").get_attribute("aria-label")

    with show(dozen) as tab:
        for key in ("Tab", "Tab", "ArrowDown", "ArrowRight"):
            tab.keyboard.press(key)
        assert focused() == "gpu0018: usable"
        tab.keyboard.press("Enter")
        assert open_panel(tab).locator("h2").inner_text() == "gpu0018 ✓ usable"
        tab.keyboard.press("Escape")
        tab.wait_for_url("**/report.html")
        assert focused() == "gpu0018: usable"
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")
        assert open_panel(tab).locator("h2").inner_text() == "Rack r7 ✗ failed"
        tab.keyboard.press("Escape")
        tab.wait_for_url("**/report.html")
        tab.locator("#find input").press_sequentially("0120")
        tab.keyboard.press("Enter")
        assert open_panel(tab).locator("h2").inner_text() == "gpu0120 ↓ held back"


def test_other_charts_are_drawn_when_asked_for(show, dozen):
    with show(dozen) as tab:
        assert tab.locator("#jobs .main-svg").count() == 0
        tab.locator("details").evaluate_all("all => all.forEach(details => { details.open = true })")
        wait_for_charts(tab)
        rails = tab.locator("#jobs > details").filter(has=tab.get_by_text("rails", exact=True))
        _, label = point_at(tab, rails.locator("[data-kind=matrix] .trace").last.locator(".point").first)
        assert re.fullmatch(r"gpu\d+ \+ gpu\d+, rail \d: [\d.]+ GB/s \(slowed by rack r7\)", label)


def test_on_paper_the_first_page_has_the_faults_and_later_ones_their_evidence(show, fleet, dozen):
    with show(dozen) as tab:
        first, *others = (sheet.extract_text() for sheet in PdfReader(io.BytesIO(tab.pdf(format="A4"))).pages)
        assert tab.locator("#on-paper > *").count() == 0
    rest = " ".join(others)
    assert "792 of 1,024 GPUs usable" in first
    assert [name for name in fleet.faults.values() if name not in first or name not in rest] == []
    assert "Promised against measured" in others[0]
    assert "temperature, °C" in rest
    assert "Find a node" not in first


def test_a_phone_needs_no_sideways_scrolling_for_the_charts(show, dozen):
    with show(dozen, viewport={"width": 420, "height": 800}) as tab:
        assert tab.locator("html").evaluate("root => root.scrollWidth") <= 420


def test_1024_nodes_fit_on_the_first_screen(show):
    with show(large_view()) as tab:
        assert tab.locator(".tiles a").count() == 1024
        assert tab.locator(".tiles .fail").count() == 31
        assert is_on_the_first_screen(tab.locator("#faults"))
        crosses = tab.locator("[data-kind=strip]").first.evaluate("plot => plot.data[1].customdata")
    assert sorted(crosses) == [f"gpu{number:04}" for number in range(3, 1025, 50)]


@pytest.mark.parametrize("words", [HOSTILE, '<a href="http://localhost/">a</a>&lt;<br>%{x}'])
def test_names_stay_text_in_the_page_and_in_its_charts(show, words):
    with show(hostile_view(words)) as tab:
        tab.locator("details").evaluate_all("all => all.forEach(details => { details.open = true })")
        wait_for_charts(tab)
        place, label = point_at(tab, tab.locator("[data-kind=strip] .trace").nth(1).locator(".point").first)
        assert label.startswith(words[:45])
        tab.mouse.click(*place)
        assert open_panel(tab).locator("h2").inner_text().startswith(words[:45])
        assert tab.title() == "FAIL: simulated"
        assert tab.locator("svg a, a:not([href^='#'])").count() == 0


def test_a_study_has_its_answer_and_its_charts(show):
    sweep = studies.study({"group": [1, 2, 4]})
    ranking = studies.study({"env.A": ["x", "y"]}, name="ranking")
    with show(studies.studied(4, [sweep, ranking], lambda job, nodes, trial: 100 * len(nodes) ** 0.5)) as tab:
        speedup, efficiency = tab.locator("[data-kind=lines]").evaluate_all("all => all.map(plot => plot.data[0].y)")
        assert tab.locator("[data-kind=bars] .point").count() == 2
    assert speedup == pytest.approx([1, 2**0.5, 2], rel=0.01)
    assert efficiency == pytest.approx([100, 71, 50], rel=0.01)


def test_a_hiccup_is_no_cross_and_what_was_not_measured_is_said(show):
    fleet = Fleet(8, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: (
        {"metrics": {"speed": 100}} if (slot.node, trial.purpose) == ("gpu0002", "first") else None
    )
    with show(View(fleet.run([job()]))) as tab:
        assert tab.locator("h1").inner_text() == "✓ PASS 8 of 8 GPUs usable"
        assert tab.locator("[data-kind=strip]").evaluate("plot => plot.data.map(trace => trace.x)") == [[700] * 8, []]
        assert area(tab, "Not measured").locator("p").inner_text() == ", ".join(promised.PROMISED)


def test_the_page_of_one_node_has_no_link_to_another(show):
    with show(View(sick(5).run([job(), job("fabric", "pair", rounds="all")])).only("gpu0001")) as tab:
        tab.locator("details").evaluate_all("all => all.forEach(details => { details.open = true })")
        wait_for_charts(tab)
        assert tab.locator("h1").inner_text() == "✓ PASS 2 of 2 GPUs usable"
        assert set(tab.locator("a").evaluate_all("all => all.map(link => link.hash)")) == {"#node-1", "#part-1"}
