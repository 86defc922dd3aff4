"""Why a later run does not clear a finding."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.history.clearing import Objection

OBJECTIONS: dict["Objection", str] = {
    "not_repeated": "it did not test that again",
    "older": "its reading is the older one",
    "other_work": "it did other work: with other parameters, env, ranks or files",
    "other_hardware": "the node has had a GPU replaced since, or is another machine",
    "laxer_terms": "it passed only under laxer terms: other rules, slow peers or a longer timeout",
    "unchecked": "it did not check the values",
    "less_work": "it did not repeat the trial with as many devices, or with the nodes that it takes",
    "same_gpu": "a wrong result stays with the GPU until that is replaced",
    "same_disk": "it used the same disk, and --notes has no repair of the disk between the two",
    "same_memory": "it used the same machine, and --notes has no repair of its memory between the two",
    "not_read": "it could not read that source",
    "no_load": "the fault came under load, which it did not repeat",
    "not_clean": "that source is not yet clean; an old error stays in it until the node is restarted",
}
