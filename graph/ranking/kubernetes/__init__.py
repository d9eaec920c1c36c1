"""What a cluster's own objects and Events say: failing pods, dead routes, nodes and rollouts.

objects → `Cluster` (who owns and selects what) → `Fault`s (pods, routes, nodes) → findings
"""

from graph.ranking.kubernetes.additions import with_cluster
from graph.ranking.kubernetes.detector import detect
from graph.ranking.kubernetes.rollouts import differences

__all__ = ["detect", "differences", "with_cluster"]
