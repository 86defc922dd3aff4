import json

import pytest

from orchestrator.config.load import load_plan
from orchestrator.driver.redaction import without_secrets
from orchestrator.util.errors import InputError
from tests.support.commands import cli

SUITE = """\
jobs:
  - {name: gemm, workload: matmul}
  - name: scaling
    workload: train
    scope: group
    params: {steps: 5}
    matrix:
      params.strategy: [ddp, fsdp]
      group: [1, 2]
"""
POINTS = [f"scaling[strategy={strategy},group={group}]" for strategy in ("ddp", "fsdp") for group in (1, 2)]


def load(tmp_path, text=SUITE, **options):
    (tmp_path / "s.yaml").write_text(text)
    return load_plan(str(tmp_path / "s.yaml"), **options)


def with_matrix(*lines):
    return SUITE.partition("      params.strategy")[0] + "".join(f"      {line}\n" for line in lines)


def names(plan):
    return [job.name for job in plan.jobs]


def test_a_matrix_gives_a_job_for_each_combination(tmp_path):
    plan = load(tmp_path)
    assert names(plan) == ["gemm", *POINTS]
    assert [(job.study, job.point) for job in plan.jobs[:2]] == [
        (None, {}),
        ("scaling", {"params.strategy": "ddp", "group": 1}),
    ]
    assert [(job.params["strategy"], job.params["steps"], job.group, job.layout.span) for job in plan.jobs[3:]] == [
        ("fsdp", 5, 1, "one"),
        ("fsdp", 5, 2, "group"),
    ]


def test_points_that_share_an_env_run_together_and_null_leaves_a_key_unset(tmp_path):
    plan = load(tmp_path, with_matrix("group: [2, 4]", "env.NCCL_ALGO: [null, 'Ring,Tree']"))
    assert [(job.env, job.group) for job in plan.jobs[1:]] == [
        ({}, 2),
        ({}, 4),
        ({"NCCL_ALGO": "Ring,Tree"}, 2),
        ({"NCCL_ALGO": "Ring,Tree"}, 4),
    ]
    only = load(tmp_path, (tmp_path / "s.yaml").read_text(), only=["scaling[NCCL_ALGO=Ring,Tree,group=4]"])
    assert names(only) == ["scaling[group=4,NCCL_ALGO=Ring,Tree]"]


def test_a_points_values_have_the_types_of_their_fields(tmp_path):
    matrix = "params.compile: [true]", "params.learning_rate: [1e-4]", "env.V: [1.10]", "params.settle: [2s]"
    point = load(tmp_path, with_matrix(*matrix)).jobs[1].point
    assert json.dumps(list(point.values())) == '[true, 0.0001, "1.10", "2s"]'


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"only": ["scaling"]}, POINTS),
        ({"skip": ["scaling"]}, ["gemm"]),
        ({"only": [POINTS[3]]}, POINTS[3:]),
        ({"only": ["scaling[group=2, params.strategy=fsdp]"]}, POINTS[3:]),
        ({"only": ["scaling"], "skip": ["scaling[group=1]"]}, POINTS[1::2]),
    ],
)
def test_only_and_skip_take_a_study_a_point_or_some_values(tmp_path, options, kept):
    plan = load(tmp_path, **options)
    assert (names(plan), len(plan.skipped)) == (kept, 5 - len(kept))


@pytest.mark.parametrize(
    ("override", "steps"),
    [
        ("scaling.params.steps=9", [9, 9, 9, 9]),
        ("*.params.steps=9", [9, 9, 9, 9]),
        (f"{POINTS[1]}.params.steps=9", [5, 9, 5, 5]),
        ("scaling[strategy=fsdp].params.steps=9", [5, 5, 9, 9]),
        (f"{POINTS[0]}.params.steps=null", [None, 5, 5, 5]),
    ],
)
def test_set_changes_a_study_or_its_points(tmp_path, override, steps):
    assert [job.params["steps"] for job in load(tmp_path, overrides=[override]).jobs[1:]] == steps


@pytest.mark.parametrize(
    ("override", "points"),
    [
        ("scaling.params.strategy=fsdp", POINTS[2:]),
        ("*.group=2", POINTS[1::2]),
        ("scaling.matrix.params.strategy=[ddp]", POINTS[:2]),
        ("scaling.matrix.params.strategy=null", ["scaling[group=1]", "scaling[group=2]"]),
        ("scaling.matrix=null", ["scaling"]),
    ],
)
def test_set_changes_a_matrix_and_is_never_undone_by_it(tmp_path, override, points):
    assert names(load(tmp_path, overrides=[override]))[1:] == points


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"only": ["scaling[group=3]"]}, f"`validate` lists the points of scaling, such as '{POINTS[0]}'"),
        ({"skip": ["scalng"]}, "Did you mean 'scaling'?"),
        ({"overrides": ["scaling[group=3].params.steps=1"]}, "no job 'scaling[group=3]'"),
        ({"overrides": [f"{POINTS[0]}.params.steps"]}, "it has no value"),
        ({"overrides": [f"{POINTS[0]}.group=4"]}, "makes this point differ"),
        ({"overrides": [f"{POINTS[0]}.params={{steps: 1}}"]}, "makes this point differ"),
        ({"overrides": [f"{POINTS[0]}.params.steps=x"]}, "params.steps=x: steps cannot be 'x'"),
    ],
)
def test_an_option_that_fits_no_point_is_refused(tmp_path, options, words):
    with pytest.raises(InputError) as refused:
        load(tmp_path, **options)
    assert words in str(refused.value)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("params.strategy: [ddp, fspd]", "unknown strategy 'fspd'. Did you mean 'fsdp'?"),
        ("params.stratgy: [ddp, fsdp]", "unknown key 'stratgy'. Did you mean 'strategy'?"),
        ("strategy: [ddp]", "Did you mean 'params.strategy'?"),
        ("NCCL_ALGO: [Ring]", "Did you mean 'env.NCCL_ALGO'?"),
        ("env: {NCCL_ALGO: [Ring]}", "Write each path in full"),
        ("group: 2", "has no list of values"),
        ("group: []", "has no list of values"),
        ("group: [2, '2']", "has the value 2 twice"),
        ("group: [0, 1]", "'0' forms no groups"),
        ("name: [a, b]", "name cannot be swept"),
        ("params.steps.x: [1]", "steps has no keys inside it"),
        ("env.CUDA_VISIBLE_DEVICES: [0, 1]", "the driver gives each rank its GPU"),
    ],
)
def test_a_mistake_in_a_matrix_is_said_once_with_its_line(tmp_path, line, words):
    with pytest.raises(InputError) as refused:
        load(tmp_path, with_matrix("params.seq_len: [16, 32]", line))
    assert [(problem.line, words in str(problem)) for problem in refused.value.problems] == [(9, True)]


def test_a_suite_that_extends_a_study_and_sets_a_swept_key_keeps_only_that_value(tmp_path):
    (tmp_path / "base.yaml").write_text(SUITE)
    child = "extends: base.yaml\njobs: [{name: scaling, params: {strategy: hsdp}, matrix: {group: [8]}}]"
    assert names(load(tmp_path, child)) == ["gemm", "scaling[strategy=hsdp,group=8]"]


def test_a_thousand_points_are_allowed_and_more_are_refused_before_they_are_made(tmp_path):
    def axis(key, count):
        return f"{key}: {list(range(1, count + 1))}"

    assert len(load(tmp_path, with_matrix(axis("params.seed", 100), axis("group", 10))).jobs) == 1001
    for lines in ([axis("params.seed", 1001)], [axis(f"env.V{n}", 100) for n in range(20)]):
        with pytest.raises(InputError, match=r"s\.yaml:7: matrix: it has [\d,]+ points; the most is 1,000"):
            load(tmp_path, with_matrix(*lines))


def test_parameters_that_do_not_go_together_rule_out_their_point_unless_that_is_every_point(tmp_path):
    jobs = load(tmp_path, with_matrix("params.width: [32, 48]", "params.heads: [2, 3]")).jobs[1:]
    assert [job.conflict for job in jobs] == [None, "a width of 32 does not divide among 3 heads", None, None]
    with pytest.raises(InputError, match="does not divide among 3 heads"):
        load(tmp_path, with_matrix("params.width: [32, 64]", "params.heads: [3]"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (with_matrix("params.seed: [1]") + "    accept: {efficiency_pct: {min: 80}}", "compares group sizes"),
        (SUITE + "    accept: {efficiency_pct: {peers: 5%}}", "cannot have peers"),
        (SUITE + "  - {name: scaling, workload: matmul}", "duplicate job name 'scaling'"),
    ],
)
def test_a_rule_or_a_name_that_does_not_fit_a_study_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, text)


def test_no_secret_gets_into_a_points_name_or_values(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "swordfish")
    matrix = "env.HF_TOKEN: [abc, hunter22]", "env.OTHER: [swordfish, 'pg://me:opensesame@db']"
    plan = load(tmp_path, with_matrix(*matrix), overrides=["scaling[OTHER=#1].env.API_KEY=xyz"])
    assert names(plan)[1] == "scaling[HF_TOKEN=#1,OTHER=#1]"
    recorded = without_secrets(plan).model_dump_json()
    assert [word for word in ("abc", "hunter22", "swordfish", "opensesame", "xyz") if word in recorded] == []


def test_validate_shows_each_point_with_its_length_or_why_it_cannot_exist(tmp_path):
    text = with_matrix("params.global_batch_size: [6]", "group: [1, 2, 4, 8]").replace("steps: 5", "duration: 57s")
    (tmp_path / "s.yaml").write_text(text)
    said = " ".join(
        cli("validate", tmp_path / "s.yaml", "--nodes", "n[1-4]", "--only", "scaling").expect(0).out.split()
    )
    assert "length: about 2 min" in said
    assert said.endswith(
        "scaling[global_batch_size=6,group=1] 60 s scaling[global_batch_size=6,group=2] 60 s "
        "scaling[global_batch_size=6,group=4] cannot exist: a global batch of 6 does not divide among 4 ranks "
        "scaling[global_batch_size=6,group=8] cannot exist: only 4 nodes"
    )


@pytest.mark.parametrize("pattern", ["/etc/passwd", "../x", "a/../../x", "~/x", ".", "''", "a**b"])
def test_artifacts_outside_the_working_folder_are_refused(tmp_path, pattern):
    with pytest.raises(InputError, match=r"s\.yaml:2: artifacts: .* (is outside the working folder|is no pattern)"):
        load(tmp_path, f"jobs:\n  - {{name: a, workload: command, params: {{artifacts: [{pattern}]}}}}")
