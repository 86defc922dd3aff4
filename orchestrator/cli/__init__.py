"""Commands and exit statuses: wiring only."""
