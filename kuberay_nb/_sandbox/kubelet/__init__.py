"""The stand-in kubelet, volumes and TPU device plugin, and the real Ray of each Pod."""
