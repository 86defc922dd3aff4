"""Why a later run does not clear a finding."""

from orchestrator.policy.history.clearing import Objection

OBJECTIONS: dict[Objection, str] = {
    "not_repeated": "it did not test that again",
    "other_work": "it ran the job with other parameters",
    "other_rules": "it ran the job under other rules",
    "less_work": "it did not repeat the trial with as many devices, or with the nodes that it takes",
    "laxer_limit": "it passed only under a laxer limit, as slow nodes do when they are each other's peers",
    "same_gpu": "a wrong result stays with the GPU until that is replaced",
    "other_expectations": "its cluster file lacks this expectation",
    "not_read": "it could not read that source",
    "no_load": "the fault came under load, which it did not repeat",
    "not_clean": "that source is not yet clean; an old error stays in it until the node is restarted",
}
