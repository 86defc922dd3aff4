"""Switches off each condition and step of the judging code in turn, and lists those that no fast test misses.

Usage: python -m benchmarks.mutants [PART_OF_A_PATH ...]
"""

import ast
import copy
import importlib
import inspect
import os
import resource
import signal
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).resolve().parents[1]
RULES = ("orchestrator/verdict", "orchestrator/hardware/health")
TESTS = ("tests/verdict", "tests/driver", "tests/hardware", "tests/importers")
# A mutant that makes the engine loop for ever counts as noticed.
_MOST_SECONDS, _MOST_BYTES = 8, 2**34


class Mutant(NamedTuple):
    function: object
    code: object
    label: str


def changes(function):
    """Each node to replace, with its replacement and a description."""
    for node in ast.walk(function):
        conditions = node.ifs if isinstance(node, ast.comprehension) else []
        if isinstance(node, ast.If | ast.IfExp):
            yield node.test, ast.BoolOp(ast.And(), [node.test, ast.Constant(False)]), "never"
        if isinstance(node, ast.IfExp):
            conditions = [node.test]
        for condition in conditions:
            yield condition, ast.BoolOp(ast.Or(), [condition, ast.Constant(True)]), "always"
        if isinstance(node, ast.BoolOp):
            for operand in node.values:
                yield operand, ast.Constant(isinstance(node.op, ast.And)), "without"
        if isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant | ast.Yield):
            yield node, ast.Pass(), "skip"


def with_change(module, target, replacement):
    # deepcopy takes what its memo already holds as the copy.
    return ast.fix_missing_locations(copy.deepcopy(module, {id(target): copy.deepcopy(replacement)}))


def mutants(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    tree = ast.parse(path.read_text())
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for owner, body in [(module, tree.body), *((getattr(module, node.name), node.body) for node in classes)]:
        for definition in (node for node in body if isinstance(node, ast.FunctionDef)):
            found = inspect.getattr_static(owner, definition.name)
            function = getattr(found, "fget", getattr(found, "__func__", found))
            for target, replacement, how in changes(definition):
                changed = with_change(ast.Module([definition], []), target, replacement)
                code = next(one for one in compile(changed, path, "exec").co_consts if inspect.iscode(one))
                yield Mutant(function, code, f"{path.relative_to(ROOT)}:{target.lineno} {how} {ast.unparse(target)}")


def all_pass(items):
    for item, following in zip(items, [*items[1:], None], strict=True):
        if any(report.failed for report in runtestprotocol(item, log=False, nextitem=following)):
            return False
    return True


def survives(mutant, items):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        signal.alarm(_MOST_SECONDS)
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
        mutant.function.__code__ = mutant.code
        os._exit(0 if not items or all_pass(items) else 1)
    finally:
        os._exit(1)


class Plugin:
    def __init__(self, paths):
        self.paths = paths

    def pytest_runtestloop(self, session):
        """Runs the tests once to see which functions each calls, and then only those for each mutant."""
        callers = defaultdict(list)
        for item in session.items:
            called = set()
            sys.setprofile(lambda frame, *_, called=called: called.add(frame.f_code))
            passed = all_pass([item])
            sys.setprofile(None)
            if not passed:
                pytest.exit(f"{item.nodeid} fails without any mutant", 1)
            for code in called:
                callers[code].append(item)
        every = [mutant for path in self.paths for mutant in mutants(path)]
        unnoticed = 0
        for mutant in every:
            if survives(mutant, callers[mutant.function.__code__]):
                unnoticed += 1
                print(mutant.label[:200], flush=True)
        print(f"The tests noticed {len(every) - unnoticed} of {len(every)} mutants.")
        return True


if __name__ == "__main__":
    files = sorted(path for folder in RULES for path in (ROOT / folder).rglob("*.py"))
    chosen = [path for path in files if any(part in str(path) for part in sys.argv[1:] or [""])]
    # The named scenarios must be enough, so the tests on random fleets and through the command are left out.
    options = [
        "-qq",
        "--tb=no",
        "--ignore=tests/verdict/test_properties.py",
        "-k",
        "not logs_convict and not closed_pipe",
    ]
    sys.exit(pytest.main([*options, *TESTS], plugins=[Plugin(chosen)]))
