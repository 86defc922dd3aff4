"""Small inputs that stand for gigabytes. Each is refused, with its place, by a process that may have 2 GB."""

import sys

import pytest

from tests.support.commands import ROOT, cli

CAPPED = ("sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", sys.executable, "-m", "orchestrator")
HEADER = "nodes,device,job,metric,value,better\n"
JOB = "jobs: [{name: a, workload: command}]\n"
LONG = f"x-s: &s {'s' * 500_000}\n"
ALIASES = "[" + "*s," * 100_000 + "]"
NESTED = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
MERGES = "x-0: &a0 {k: v}\n" + "".join(f"x-{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(20))
WIDE = "x-a: &a [" + "1," * 400 + "]\nx-b: [" + "*a," * 400 + "]\n"
CLUSTER = "validate smoke --cluster c"

BOMBS = {
    "csv": ({"t": HEADER + "".join(f"r{n}n[1-99999],,j,m,1,lower\n" for n in range(300))}, "import t", "t:7: the rows"),
    "csv of one range": ({"t": HEADER + "n[1-99999],,j,m,1,lower\n" * 300}, "import t", "t:7: the rows"),
    "many csvs": (
        {f"t{n}": HEADER + f"r{n}n[1-99999],,j,m,1,lower\n" for n in range(300)},
        "import " + " ".join(f"t{n}" for n in range(300)),
        "t1:2: the files name more than 100,000 hosts",
    ),
    "long names": ({"t": HEADER + f"n[1-99999]{f'[{0:018}]' * 200},,j,m,1,lower\n"}, "import t", "t:2: nodes:"),
    "suite": (
        {"s": LONG + JOB.replace("}", f", params: {{argv: {ALIASES}}}}}")},
        "validate s",
        "s:1: the file expands",
    ),
    "cluster": ({"c": f"{LONG}nodes: {ALIASES}"}, CLUSTER, "c:1: the file expands"),
    "keys": ({"c": f"{LONG}x-k: [{'{*s : 1},' * 50_000}]"}, CLUSTER, "c:1: the file expands"),
    "nested aliases": ({"s": NESTED + JOB}, "validate s", "the file expands"),
    "merge keys": ({"s": MERGES + JOB}, "validate s", "the file expands"),
    "extends": (
        {f"s{n}": f"extends: s{n + 1}" for n in range(1500)} | {"s1500": JOB},
        "validate s0",
        "s19:1: extends: more than 20 suites",
    ),
    "wide extends": (
        {f"s{n}": f"extends: s{n + 1}\n{WIDE}" for n in range(15)} | {"s15": JOB},
        "validate s0",
        "s1:2: the file expands",
    ),
    "--set": (
        {"s": "jobs:\n" + "".join(f"- {{name: j{n}, workload: command}}\n" for n in range(1000))},
        f"validate s --set *.params.argv=[&s\t{'s' * 50_000},{'*s,' * 100}]",
        "it makes the suite too large",
    ),
    "--exclude": ({}, "validate smoke" + " --exclude n[1-99999]" * 300, "--exclude: "),
}


@pytest.mark.parametrize(("files", "command", "words"), BOMBS.values(), ids=BOMBS)
def test_it_is_refused(tmp_path, files, command, words):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    out = ("--out", "run") if command.startswith("import") else ()
    done = cli(*command.split(" "), *out, cwd=tmp_path, program=CAPPED, env={"PYTHONPATH": str(ROOT)}).expect(2)
    assert words in done.err and len(done.err) < 2000
