"""Benchmarks, and the simulated fleet that tests share with them. Run each as `python -m benchmarks.NAME`."""
