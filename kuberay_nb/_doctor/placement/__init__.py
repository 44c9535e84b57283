"""Whether a design's Pods will get nodes, and where."""
