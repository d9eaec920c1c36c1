"""Staged faults whose evidence is in a cluster's objects, or in spans and logs.

`bench cluster`: `cluster_faults` plans each fault in a `scene`, and `cluster` plays them on a
`control_plane` with a stand-in `kubelet`. `bench evidence`: `evidence` sets each fault in a
`simulator`, whose lines are worded by `wordings`. `batch` writes the case files and scores them.
"""
