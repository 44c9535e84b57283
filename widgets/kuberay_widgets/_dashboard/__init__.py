"""The dashboard of a running cluster, a job, a service or a recording."""
