"""Outside agents that speak A2A: as responders to callbacks, as subscribers to state, and as partners in dialogue."""
