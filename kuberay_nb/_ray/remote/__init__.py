"""Programs that run inside the cluster. They import only Ray and the standard library."""
