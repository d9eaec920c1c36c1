"""The weights and thresholds for a cluster's objects, with the reason for each.

Strengths are on the scale of `graph.ranking.weights`. Times are in seconds.
"""

# --- Strengths

STATED = 0.92
"""The cluster reports a new failure, and why. It is just above a series that counts such pods."""
TENTATIVE = 0.55
"""A fault that may hurt nobody, or that is inferred. It names a suspect, and is never strong."""
ASIDE = 0.5
"""A plain failure on no known path, when another explains the alerts."""
LAST_RESORT = 0.35
"""An old failure, when nothing newer is known. It can lead the list, and is never a cause."""
OUTRANKED = 0.2
"""A tentative or old fault beside a better account. It is below a symptom."""

# --- Times

STEP = 15.0
"""How finely the objects date trouble: a kubelet syncs and probes about this often."""
OLD = 3 * 3600.0
"""A fault that began longer before the alert is no news. Stock rules wait for up to an hour."""
AGED = 2700.0
"""A fault that began longer before the alert yields to any newer account of it."""
STALE = 3600.0
"""Events are kept this long, and a node that is ready reports many times within it."""
CURRENT = 1200.0
"""An Event is repeated within this time while it holds: controllers back off for up to 1,000 s."""
ROLLOUTS_KEPT = 86400.0
"""How far back rollouts are read. A leak can take hours to show."""
SAME_ROLLOUT = 600.0
"""A pipeline reports a rollout within this time of its start."""
SAME_VERSION = 3600.0
"""The same, for a report that names the rollout's version."""
FIRST_BACK_OFF, LONGEST_BACK_OFF = 10.0, 300.0
"""The kubelet's wait between restarts doubles from the first to the second."""
LIFELONG = 0.7
"""A pod whose restarts would fill this share of its life has never run well."""
MANY_RESTARTS = 50
"""So many restarts are hours of one loop, and not the odd crashes of a long life."""
KILL_DELAY = 15.0
"""How long after its probe's last failure a container is seen to end, besides its grace period."""

# --- Names

ALIKE = 0.8
"""From this similarity, one name is taken for a misspelling of another."""
TWIN = 0.5
"""A namespace is a copy of a likelier one if this share of its services is there too."""
