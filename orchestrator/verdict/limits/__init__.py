"""Turns a job's rules into limits, and grades each observation by them."""
