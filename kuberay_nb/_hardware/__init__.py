"""The hardware catalog: TPUs, GPUs, machines, disks, prices and accelerator plugins."""
