"""Reading a log for the root cause of a failure, with no cluster."""
