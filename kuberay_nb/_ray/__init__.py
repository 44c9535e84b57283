"""The only code that talks to Ray: jobs, Serve, metrics, Ray Client and the dashboard."""
