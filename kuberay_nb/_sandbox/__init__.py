"""A local Kubernetes with real Ray in it. The rest of the package sees only its kubeconfig."""
