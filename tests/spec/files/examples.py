"""A small hand-written manifest, and strategies for awkward ones."""

from hypothesis import strategies as st

CLUSTER = """\
# The team's cluster
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: demo  # keep it short
spec:
  rayVersion: '2.52.0'
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
        - name: head
          image: "rayproject/ray:2.52.0"
          args: [a, b]

  workerGroupSpecs:
    # CPUs first
    - groupName: cpu
      replicas: 2  # enough
      minReplicas: 0
      maxReplicas: 9
      template:
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.52.0
"""
CONFIG_MAP = "kind: ConfigMap   # café\nmetadata: {name:   code}\n"

_TRAPS = [
    *("y", "No", "1e3", "010", "0o7", "1_0", "2.0", "~", "", " ", "<<", "=", "2024-01-01", "1:30"),
    *("a: b", "- a", "#", "a #b", "'", '"', '"""', "\\", "${A}", "{{a}}", "*a", "---", "```"),
    *("a\nb", "a\n", " a\n\n", "\n", "\ta\n\t\n", "a\r\nb", "\x85", "\u2028", "\0", "\ufeff"),
    *("\xa0a", "a\u200b", "\u201ca\u201d", "\u2013a", "日本語", "😀"),
]
texts = st.sampled_from(_TRAPS) | st.text(max_size=6)
_leaves = texts | st.sampled_from([None, True, False, 0, 1, -7, 2**40, 0.5, 1e-07])
trees = st.recursive(
    _leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
