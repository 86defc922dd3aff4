"""The command line: options, printing, signals and exit statuses."""
