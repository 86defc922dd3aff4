"""What the launcher runs on each host. It needs only the standard library, since a host may have nothing else yet."""
