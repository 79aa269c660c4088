"""The state layer: entries, contracts, subscriptions and the outbox."""
