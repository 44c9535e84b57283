"""How often a run's first finding names the fault that was injected into real Ray and JAX."""
