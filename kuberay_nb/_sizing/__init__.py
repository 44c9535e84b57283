"""What a workload needs and costs: model memory, spill volumes, hardware and prices. Pure."""
