"""Kueue's queues and quotas, and whether they admit a design. It follows Kueue 0.17."""
