"""The `kuberay-nb` command."""
