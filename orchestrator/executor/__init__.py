"""Runs trials with actors on a Ray that this process is connected to."""
