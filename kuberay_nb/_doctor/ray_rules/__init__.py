"""Rules over what Ray says of its nodes, its work and its jobs, and over their stacks."""
