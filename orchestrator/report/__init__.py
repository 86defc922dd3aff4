"""One view of a run, and a renderer for each format."""
