"""Finds the parts that explain the bad readings, and the trials that would tell rival explanations apart."""
