memory-monitor-kill:
  says: |
    killed due to the node running low on memory
  cause: Ray's memory monitor killed workers, because their Pod was nearly out of memory.
  fix: Raise the group's memory limit, or run fewer tasks at once on each Pod.
  example: |
    ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.
