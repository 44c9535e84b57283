"""The Studio without its widgets: the design that it edits, its drafts, and where it connects."""
