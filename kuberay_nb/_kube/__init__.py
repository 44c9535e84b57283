"""The only code that talks to Kubernetes: credentials, requests, watches and tunnels."""
