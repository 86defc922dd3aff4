"""The types that all other packages share: the plan, the events, the fleet and its topology."""
