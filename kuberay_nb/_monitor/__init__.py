"""Watches and pollers that keep one store for each cluster, and the recordings made from it."""
