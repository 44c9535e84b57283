"""Pure rules that say what is wrong, where, and what to change."""
