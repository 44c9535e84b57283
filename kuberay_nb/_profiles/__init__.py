"""Profiles and inventories, and the file format that holds both."""
