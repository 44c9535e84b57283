"""Readings from elsewhere than Ray: the TPU device plugin, and sources that users add."""
