"""Finds the parts that explain a job's bad readings, and the trials that would tell rival explanations apart."""
