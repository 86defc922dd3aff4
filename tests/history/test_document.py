"""The sign-off as a document: the page that is signed, its annexes, and its summary in a terminal."""

import hashlib
import html
import re
import shutil
import subprocess
from typing import get_args

import pytest
from pypdf import PdfReader

from benchmarks.simulator import job
from orchestrator.model.cluster import Cluster
from orchestrator.model.notes import Notes
from orchestrator.report.model import Finding, LinkFinding, RackFinding
from orchestrator.report.signoff import exceptions, folder
from orchestrator.report.signoff.annexes import FINGERPRINT_COMMAND
from orchestrator.report.signoff.document import as_html, as_markdown, as_text
from orchestrator.report.signoff.first_page import first_page
from orchestrator.report.wording import Gist
from orchestrator.util import hosts
from orchestrator.verdict.causes import Kind
from tests.history.test_studies import RULED, SIZES, run_of
from tests.support import browser
from tests.support.fleets import FLOOR, N1, N2, N3, fleet
from tests.support.runs import ran, retest_plan, retested, signed
from tests.support.scenarios import each, name, sick
from tests.support.studies import TOTAL, plan_of, study
from tests.support.weeks import Operator

SPEEDS = {1: 100, 2: 200, 3: 300, 4: 400}
PAPER_POINTS = {"A4": (595, 842), "Letter": (612, 792)}


def signed_pages(view):
    """The words before the first annex, in HTML and in Markdown."""
    body = re.search(r'<section id="signed">(.*?)</section>', as_html(view), re.DOTALL)[1]
    pages = html.unescape(re.sub("<[^>]*>", " ", body)), as_markdown(view).partition("## Annex A")[0]
    return [" ".join(page.replace("|", " ").split()) for page in pages]


@pytest.fixture(scope="module")
def mixed():
    faults = {"2:1": "wrong", 3: "setup", "4:0": "slow", (5, 6): "slow", "r2": "slow", "7:0": "slow"}
    run = ran(sick(16, faults, rack_size=4), [job(), job("net", "pair", FLOOR, rounds="all")], gpus_per_node=2)
    waiver = {"node": name(7), "check": "gemm", "reason": "sold at a discount"}
    return signed(run, notes=Notes(parties={"buyer": "Labs", "contract": "PO 12"}, waivers=[waiver]))


@pytest.fixture(scope="module")
def crowded():
    """1,024 nodes, far more exceptions than rows, and the longest text wherever a user can write any."""
    long, machines = "WIDE WORDS " * 30, sick(1024, each(range(500, 540, 2), "slow"), gpus=1)
    plan = machines.plan([job(long, accept=FLOOR)], name=long, gpus_per_node=1, network_gbps=3200)
    waivers = [{"node": name(n), "check": long, "reason": f"{n} {long}"} for n in range(500, 540, 2)]
    notes = Notes(parties=dict.fromkeys(("buyer", "vendor", "contract"), long), waivers=waivers)
    run = ran(machines, plan.model_copy(update={"overrides": ["a.b=1"]}), suite=long)
    view = signed(run, notes=notes)
    stated = {"gpu": long, "infiniband": {"active_ports": 8}, "versions": {"driver": "1"}, "network_gbps": 3200}
    view.signoff.terms.cluster = Cluster(gpus_per_node=8, **stated)

    def fields(severity, kind):
        return {"severity": severity, "kind": kind, "message": long, "job": long, "gist": Gist("GPU 1", long, long, 0)}

    report, kinds = view.report, get_args(Kind)
    for index in range(100):
        node, verdict = report.nodes[3 * index], "fail" if index < 60 else "inconclusive"
        findings = [Finding(**fields(verdict, kinds[index % len(kinds)]))]
        report.nodes[3 * index] = node.model_copy(update={"verdict": verdict, "findings": findings})
    for index, kind in enumerate(kinds[:6]):
        pair = [name(600 + index), name(700 + index)]
        report.links.append(LinkFinding(**fields("fail", kind), nodes=pair))
        for rack in (f"{index} {long}", "rail 1", hosts.fold(pair)):
            report.racks.append(RackFinding(**fields("fail", kind), nodes=pair, rack=rack, device=1))
        report.findings.extend(Finding(**fields(severity, kind)) for severity in ("fail", "inconclusive"))
    report.left_out["gone"] = "not in the cluster file"
    return view


def test_the_first_page_has_parties_counts_terms_exceptions_and_signatures(mixed):
    for page in signed_pages(mixed):
        for words in (
            "Labs",
            "PO 12",
            "12 of 16 nodes accepted, 14 of 32 GPUs usable",
            "Nodes 16 7 5 2 2 GPUs 32 14 10 4 4",
            "Each node must have 2 GPUs.",
            "Rejected 1 node gpu0002 a GPU gave a wrong result in the gemm test",
            "Rejected 1 node gpu0004 a GPU missed a limit in the gemm test",
            "Failed 1 rack r2 missed a limit in the net test",
            "Failed 1 link gpu0005 - gpu0006 missed a limit in the net test",
            "Open 1 node gpu0003 had a set-up error in the gemm test",
            "Waived 1 node gpu0007 simulated/gemm: sold at a discount",
            mixed.report.records_sha256,
            "For the vendor",
        ):
            assert words in page


def test_a_party_that_the_notes_do_not_give_gets_a_line_to_fill(mixed):
    assert '<th scope="row">Vendor</th><td></td>' in as_html(mixed)
    assert "- Vendor: \\_\\_\\_" in as_markdown(mixed)


def test_commands_are_in_the_annexes_and_never_on_the_first_page():
    machines = fleet(3)
    failure = {"status": "setup", "message": "try `sudo modprobe nvidia`"}
    machines.override = lambda trial, slot: failure if slot.node == N2 else None
    plan = machines.plan([job(accept=FLOOR)]).model_copy(update={"overrides": ["gemm.retests=2"]})
    view = signed(ran(machines, plan))
    for page, whole in zip(signed_pages(view), (as_html(view), as_markdown(view)), strict=True):
        assert N2 in page and "as changed for these runs" in page
        for words in ("orchestrator retest", "sudo modprobe", "--set", "sha256sum"):
            assert words in whole and words not in page


def test_a_pass_has_no_exceptions_and_an_incomplete_run_is_one():
    run = ran(fleet(3), [job()])
    for page in signed_pages(signed(run)):
        assert "3 of 3 nodes accepted, 6 of 6 GPUs usable" in page and "Exceptions None." in page
    run.evidence.complete = False
    assert first_page(signed(run)).exceptions == [
        ("Open", "", "the cluster", "a run that these results rest on is incomplete")
    ]


def test_every_kind_of_finding_has_plain_words():
    assert set(exceptions._REASONS) == set(get_args(Kind))


def test_folded_exceptions_still_count_every_node_and_link(crowded):
    rows = exceptions.exceptions(crowded)

    def names(status, noun="node"):
        return sorted(name for row in rows if (row.status, row.noun) == (status, noun) for name in row.names)

    assert len(rows) == exceptions.MOST_ROWS
    assert (names("Rejected"), names("Open")) == (crowded.named("fail"), crowded.named("inconclusive"))
    assert (len(names("Waived")), len(names("Failed", "link")), len(names("Failed", "rack"))) == (20, 6, 6)
    last = [row for row in rows if row.status == "Rejected"][-1]
    shown, more = re.fullmatch(r"(\S+) and (\d+) more", last.cells[2]).groups()
    assert set(hosts.expand(shown)) < set(last.names) and len(hosts.expand(shown)) + int(more) == len(last.names)
    assert "annex A" in last.reason


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
@pytest.mark.parametrize("paper", PAPER_POINTS)
def test_in_print_the_signatures_are_on_page_one_and_each_annex_starts_a_page(crowded, paper, tmp_path):
    source, pdf = tmp_path / "signoff.html", tmp_path / "signoff.pdf"
    # Without all but a few rows of each annex's tables, whose hundred pages would take long to print.
    setup = f"@page {{ size: {paper} }} .annex tr:nth-child(n + 4) {{ display: none }}"
    source.write_text(as_html(crowded).replace("</style>", f"{setup}</style>"))
    options = "--headless", "--no-sandbox", "--no-pdf-header-footer", f"--user-data-dir={tmp_path / 'profile'}"
    argv = [browser.program(tmp_path), *options, browser.NO_NAMES, f"--print-to-pdf={pdf}", source]
    subprocess.run(argv, check=True, capture_output=True)
    pages = PdfReader(pdf).pages
    assert (pages[0].mediabox.width, pages[0].mediabox.height) == pytest.approx(PAPER_POINTS[paper], abs=1)
    footer = rf"Page \d+ of \d+|Records {crowded.report.records_sha256[:16]}"
    texts = [" ".join(re.sub(footer, "", page.extract_text()).split()) for page in pages]
    assert "For the buyer Name Date Signature For the vendor Name Date Signature" in texts[0]
    assert crowded.report.records_sha256 in texts[0] and texts[1].startswith("Annex A")
    assert [text[6] for text in texts if text.startswith("Annex ")] == list("ABCD")


def test_the_annexs_command_gives_the_first_pages_fingerprint(tmp_path):
    user = Operator(fleet(3), tmp_path)
    first, second = (user.run(user.machines.plan([job()])) for _ in range(2))
    printed = subprocess.run(FINGERPRINT_COMMAND, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout
    assert first_page(user.signoff([second, first])).sha256 == printed.split()[0]
    digest = hashlib.sha256((first / "events.jsonl").read_bytes()).hexdigest()
    assert first_page(user.signoff([first])).sha256 == hashlib.sha256(f"{digest}\n".encode()).hexdigest()


def test_the_terminal_has_one_screen_and_the_rest_under_verbose():
    first = ran(sick(200, each(range(1, 80, 2), "slow")), [job(f"job-{n}", accept=FLOOR) for n in range(3)])
    view = signed(first, retested(fleet(200), first))
    short, long = as_text(view), as_text(view, verbose=True)
    assert len(short.splitlines()) <= 24 and "400 of 400 GPUs usable" in short and "Cleared by a later run" in short
    assert f"repaired: {N3}" in long and "under load prove" in long and "under load prove" not in short


def test_the_terminal_names_each_exception_and_the_next_step(mixed):
    short = as_text(mixed)
    assert all(words in short for words in (f"FAIL {N2}", f"INCONCLUSIVE {N3}", "r2", "after a repair: orchestrator"))


def test_a_study_is_one_check_in_the_document():
    view = signed(run_of(plan_of(RULED), SPEEDS))
    document = " ".join(as_markdown(view).split())
    assert "must pass 1 test " in document and f"| {view.report.suite}/study | 4 |" in document
    assert "group 1 or 2 or 4" in document and "efficiency_pct | min 80" in document
    for page in (document, as_text(view, verbose=True), folder.page_of(view, N1)):
        assert "group=" not in page


def test_only_a_failed_part_is_advised_a_repair():
    slow = signed(run_of(plan_of(RULED), SPEEDS | {4: 300}))
    steps = [step for step, _ in slow.next_steps]
    assert steps[0].startswith("no part is blamed for the low efficiency of study") and "repair" not in " ".join(steps)
    assert first_page(slow).exceptions == [("Failed", "", "the cluster", "scaled worse than agreed in the study test")]
    assert signed(ran(sick(4, {2: "setup"}), [job()])).next_steps[0][0] == "to settle what is open"
    assert signed(ran(sick(4, {2: "slow"}), [job()])).next_steps[0][0] == "after a repair"


def test_a_point_that_lacked_nodes_applies_to_the_partners_that_ran_it_later():
    gate = {"name": "gate", "workload": "command", "params": {"metrics": TOTAL}, "accept": {"speed": {"min": 50}}}
    first = run_of(plan_of(gate, study(SIZES)), SPEEDS, slow=3)
    assert list(signed(first).nodes[N1].not_applicable) == [f"{first.suite}/study[group=4]"]
    view = signed(first, run_of(retest_plan(first), SPEEDS))
    assert {status for node in view.report.nodes for status in node.jobs.values()} == {"pass"}
    assert "are not applicable" not in as_markdown(view)
