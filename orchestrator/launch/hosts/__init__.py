"""Starts a Ray on hosts that have none, over SSH or under Slurm. Begin reading in `bring_up.py`."""
