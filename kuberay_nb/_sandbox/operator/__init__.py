"""A stand-in for the KubeRay v1.7 operator."""
