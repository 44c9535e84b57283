"""Rules over a manifest alone: what would be refused, and what nothing else checks."""
