"""Studies: which points can exist, their figures, how they scale, and which is best."""
