"""The handles that a user holds."""
