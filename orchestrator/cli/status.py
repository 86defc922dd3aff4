"""Exit statuses."""

PASSED, FAILED, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
OF_VERDICT = {"pass": PASSED, "fail": FAILED, "inconclusive": INCONCLUSIVE}
