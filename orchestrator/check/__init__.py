"""`check`: one machine, judged by the rules of a run, without Ray. Begin with `checking.py`."""
