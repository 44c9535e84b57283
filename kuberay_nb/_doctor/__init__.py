"""Pure rules that say what is wrong, where, and what to change. To add one, see all_rules.py."""
