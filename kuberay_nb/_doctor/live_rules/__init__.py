"""Rules over a snapshot: why a resource is stuck, or was hurt."""
