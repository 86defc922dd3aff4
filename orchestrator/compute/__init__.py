"""Devices, models, parallelism and their arithmetic."""
