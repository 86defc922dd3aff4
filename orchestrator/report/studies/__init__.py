"""Studies in reports: their part of `report.json`, their tables and sentences, and their plots."""
