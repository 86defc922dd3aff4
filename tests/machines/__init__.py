"""Stand-ins for whole machines: a sysfs tree and a library's answers, for the package's real readers."""
