"""Programs that run inside the cluster, on the image's Python and Ray.

They are sent as text, so they may use only each other, Python 3.8 and Ray 2.9.
"""
