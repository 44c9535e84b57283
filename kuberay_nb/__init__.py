"""Design, launch and watch Ray clusters on Kubernetes. Start with `connect` and `ClusterSpec`."""

import lazy_loader as _lazy

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
