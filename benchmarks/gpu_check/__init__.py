"""Runs every CUDA path on this machine's GPUs, and holds the rates against bare loops."""
