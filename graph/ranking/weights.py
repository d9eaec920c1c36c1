"""Every weight and threshold that the ranker judges by, with the reason for each.

A strength runs from 0 (nothing) to 1 (beyond doubt). Times are in seconds.
"""

from collections.abc import Mapping
from typing import NamedTuple

# --- Strengths

FAINT = 0.1
"""From here a finding can order suspects, when nothing clearer does."""
SICK = 0.3
"""From here a finding is a symptom."""
FAIR = 0.45
"""Enough to name a suspect."""
CLEAR = 0.6
"""Enough to be sure of, if nothing else fits."""
PLAIN = 0.75
"""Worth acting on even if another service is at fault too."""

# --- A series that leaves its normal range


class Scale(NamedTuple):
    """How a metric is compared: as the ratio of `value + floor` to the same when normal."""

    floor: float
    """Movement well below this is noise, however steady the series was."""
    least: float
    """The smallest ratio that counts."""


_LATENCY = Scale(0.01, 1.25)
SCALES: Mapping[str, Scale] = {
    "latency": _LATENCY,
    "latency_p50": _LATENCY,
    "latency_p90": _LATENCY,
    "latency_p99": _LATENCY,
    "latency_client": _LATENCY,
    "latency_outbound": _LATENCY,
    "error_rate": Scale(0.01, 1.25),
    "up": Scale(0.1, 2.0),
    "cpu": Scale(0.005, 1.5),
    "memory": Scale(20.0, 1.25),
    "requests": Scale(0.01, 1.5),
}
NAMED = Scale(0.05, 1.5)
"""For a series that a user named. Its floor is this share of its greatest value."""
CREEP = 3.0
"""Past a health limit and this many times its level of hours ago, a flat series is sick too."""
RISEN = 0.75
"""A rise is gradual if it takes longer than a rollout settles to reach this share of its height."""
LOOK_BACK = 3600.0
"""How long before the alert a shift may have begun."""
EPISODE = 10
"""A raised stretch of this many samples is an earlier incident. Half will do if it is severe."""
SEVERE = 2.5
"""The log of the ratio from which a raised stretch is severe."""
NORMAL_WIDTH = 1.5
"""The normal range, as a multiple of the distance from the median to the 95th percentile."""
SHORT_HISTORY = 2.0
"""Widens the range of a series that has not yet shown how far it wanders."""
LONG_HISTORY = 10
"""With fewer normal samples than this, being past a limit is evidence by itself."""

# --- Symptoms

TRUST: Mapping[str, Mapping[str, float]] = {
    "down": {"up": 1.0},
    "errors": {"error_rate": 1.0},
    "latency": {
        "latency": 1.0,
        "latency_p50": 1.0,
        "latency_p90": 0.9,
        "latency_client": 1.0,
        "latency_p99": 0.5,
    },
    "cpu": {"cpu": 1.0},
    "memory": {"memory": 0.6},
}
"""Each symptom's metrics, and how far each is trusted. Tails and memory move for little reason."""
HALF_STRENGTH = 0.5
"""The excess over the normal range, as a log, at which a shift has half its full strength."""
ONE_SAMPLE = 0.7
"""What a shift keeps that rests on a single sample."""
DECIDED_BY: Mapping[str, float] = {"latency_p90": 0.3, "latency_p99": 0.1}
"""The share of a sample's requests that decide each latency figure."""
CHANCE = 1.0
"""How far, as a log, a figure from a single request strays by chance."""
PAST_LIMIT = 0.6
"""Being past a health limit for as long as a short series shows."""
UNFELT = 0.6
"""What CPU or memory keeps while the service's requests do not suffer for it."""
LEAST_CPU = 0.02
"""A smaller rise, in cores, that no request feels is a wiggle."""
SAME_STORY = 0.8
"""People know their mean latency, so it is quoted if it has this share of a tail's strength."""
ALERT = 0.55
"""An alert, as evidence against its own service."""
ALERT_WITHOUT_TRACE = 0.15
"""The same, when the service measures healthy."""

TELLING_ALERT = 0.7
"""An alert whose rule names the mechanism."""
MINOR = 0.6
"""A finding with less than this share of the strongest one's strength does not date the trouble."""
CHRONIC = 0.2
"""What is amiss, but has long been so or hurts nobody. It is below `SICK`."""
OLD_NEWS = 1800.0
"""A state that has held for all of this time before the alert did not cause it."""
SETTLING, SETTLING_STEPS = 180.0, 12
"""A sound rollout leaves pods pending or unready for this long, or this many samples if less."""
FEWEST_STEPS = 3
"""Nothing is timed more finely than this many samples."""

# --- New pods warming up

WARM_UP, WARM_UP_STEPS = 300.0, 20
"""New pods may be slow and busy for this long, or this many samples if less."""
FADED = 0.5
"""A symptom has faded once it stays below this share of its peak."""

# --- Pods, memory, resources and nodes

POD_FAILURE = 0.9
"""The cluster itself reports the failure, so little doubt is left."""
RESTARTS, CRASHES = 0.75, 3
"""A crash loop that is known only from this many restarts or more."""
BACK_OFF = 600.0
"""Restarts further apart are not one loop. Kubernetes waits at most five minutes between them."""
SHORTAGE = 0.55
"""Fewer replicas than wanted, for no known reason. The rest may well cope."""
KILLS_APART = 1800.0
"""A kill for memory longer before the alert, or before the next kill, is another matter."""
ONE_KILL = 0.5
"""A single kill for memory, with no climb before it."""
LEAK = 0.85
"""A steady climb that has nearly reached the limit."""
MEMORY_HIGH, MEMORY_FULL = 0.5, 0.8
"""The shares of the limit from which a climb is looked for, and from which it is dangerous."""
CLIMB_SAMPLES = 6
"""Fewer samples make a straight line by chance."""
LEAST_CLIMB, LEAST_GROWTH = 20.0, 0.2
"""A climb adds at least this many MiB, and this share of where it started."""
GROWTH_WITHOUT_LIMIT = 1.5
"""Short of the limit, or with none known, a climb is clear once it has multiplied memory so."""
CROOKED = 0.2
"""The share of a climb's variance that a straight line may leave unexplained."""
KEEPS_CLIMBING = 0.4
"""Each half of a leak has this share of its slope. A cache or a heap levels off."""
NEAR_PEAK = 0.03
"""A climb ends once it is within this share of its range from the peak."""
NEW_HIGH = 1.1
"""A leak passes what the service used to hold by this factor. A heap's sawtooth does not."""
STILL_HIGH = 0.85
"""How much of its climb memory still holds when the trouble begins, if it is the cause."""
START_DOUBT = 0.1
"""The start of a climb is uncertain by this share of its length."""
MOST_TEETH = 4
"""How many of the first kills are looked between for a climb."""
SATURATED = 0.85
"""A resource at its limit, when requests suffer or are not measured."""
THROTTLED, CPU_FULL, POOL_FULL = 0.25, 0.9, 0.9
"""The shares from which throttling hurts (as kube-prometheus has it), and CPU or a pool is full."""
SATURATION_RISE = 0.15
"""How far above its normal such a share must be. Many services are always throttled a little."""
HEADROOM = 0.75
"""Below this share of its limit, more CPU or memory than usual explains nothing."""
DISK_HIGH, DISK_FULL, DISK_BRIM = 0.85, 0.95, 0.98
"""The shares from which a volume is worth a word, may refuse writes, and surely does."""
DISK_STEADY = 0.005
"""A volume that stays within this share has stopped filling."""
NODE_MEMORY_FULL, NODE_RISE = 0.93, 0.05
"""The share from which a node's memory is short, and how far a node must be above its normal."""
BUSY_NODE = 0.7
"""A node that is out of a resource, but still ready. One of its own pods may be why."""
SCALE_RANGE = (2.0, 4.0)
"""Scaling multiplies the replicas as the traffic was multiplied, within these bounds."""

# --- Traffic and queues

FALL_STARTS, FALLEN = 0.7, 0.5
"""A fall is dated from this share of the normal, and counts from this one."""
MISSED = 30.0
"""How many requests must have failed to come before their absence is no chance."""
LEAST_BACKLOG = 10.0
"""A smaller backlog or pool use is noise, unless its service alerts."""

# --- Counting traces and log lines

FEWEST_HITS, FEWEST_USUAL = 2, 4
"""One odd request is no trend, and fewer earlier ones than this are no normal."""
MUCH_MORE = 2.0
"""A share or a rate has risen once it is this many times what it was."""
BY_LUCK = 4.0
"""A case is put to hundreds of tests, so a chance of one in e to this power is expected."""
HALF_SURPRISE = 4.0
"""The surprise beyond luck at which a rise has half its full strength."""
ANY_START = 2.5
"""What a rise pays for starting wherever it looks best, and not at the alert."""
CALM = 8.0
"""A stretch that lacks this many of the hits that a fault would give is not part of the fault."""
STILL_RAISED = 3.0
"""A share that has fallen by this factor when the alert comes belongs to an earlier fault."""
LONGEST_EPISODE = 0.6
"""One dense stretch of up to this share of the normal is an earlier fault, and no baseline."""
PARTS, FEWEST_IN_PART = 4, 12
"""The time before a late alert may be mostly fault, so the calmest of its parts is the normal."""
LONGEST_UNSEEN, FINEST_STEP = 120.0, 15.0
"""A rise after a longer gap in the samples has no known start, and none is timed more finely."""

# --- Spans

USUAL_TIME, SLOW_CALL, SLOWER_BY = 0.9, 3.0, 0.01
"""A time is slow at this multiple of the normal's 90th percentile, and this much longer."""
TELLING_SLOW, TELLING_FAILURES = 0.3, 0.05
"""The added shares of traces that are plainly a fault: slow or cut short, and failed."""
TELLING_TIME, FELT_DELAY = 0.25, 0.1
"""A delay counts in full once it is this share of the whole request's time, and this long."""
USUAL_STEP = 0.9
"""The share of an operation's visits that must have taken a step for its absence to tell."""
MOST_STEPS = 64
"""How many of an operation's commonest steps are followed."""
FLOOD, PLAIN_FLOOD = 3, 5
"""A caller floods from these multiples of its usual calls: if either end suffers, and anyway."""

# --- Logs

LOG_SLOT, MOST_SLOTS = 5.0, 720
"""Lines are counted in slots of this length or more, so that one burst is one event."""
LOG_BREAK = 120.0
"""A longer silence in every service of a busy log is a stretch that was not read."""
USUAL_LINES = 0.75
"""The quantile of a calm stretch's counts that is usual."""
TELLING_SLOTS = 0.25
"""The added share of slots with a pattern that is plainly a fault."""
LOGGED, PLAIN_WARNING = 0.7, 0.25
"""What an error keeps that names no mechanism, and a warning. Victims log them too."""
UNCOMPARED = 0.6
"""A line that names a fault, with too few like it or nothing earlier to test it against."""
MAYBE_OLD, LATEST_ALERT = 0.35, 900.0
"""One that is there from the log's start, which is within an alert's delay, if nothing else is."""
DENIED = 0.6
"""What a caller's complaint keeps when the dependency's own error rate is normal."""
STEADY_LINES, STOPPED = 20, 0.8
"""A line is usual from this count, and has stopped if it is missing from this share of slots."""
SILENT = 0.3
"""What a stop keeps when the service may only have less to do."""
LONGEST_QUOTE, LONGEST_EXAMPLE = 110, 200
"""Characters of a line in a headline, and behind Why."""

# --- Inheriting a symptom from a dependency

INHERITED = 0.85
"""How much of a symptom is written off when something else accounts for it."""
VICTIM = 0.7
"""A service that keeps less than this share of its symptoms is a victim."""
TELLING = 0.5
"""A dependency's symptoms account for its caller's in full from this strength."""
PILED_UP = 0.5
"""A caller that waits piles up requests, so this much of its CPU and memory is inherited too."""
ENOUGH_HARM = 0.35
"""Retries and queues amplify a fault, so this part of a caller's harm accounts for all of it."""
MOST_CALLS = 3.0
"""A dependency with far more traffic than its caller has other callers, not more calls."""
OUT_OF_STEP = 0.2
"""What trouble accounts for that began well after the symptom, or that hurts no request."""
WORSENED = 1.5
"""A symptom that grew by this factor when other trouble began may come from that after all."""
OTHER_SYMPTOM = 0.6
"""How well a dependency's other symptoms stand in for one that is not measured there."""
TIMEOUT = 0.5
"""A dependency whose added latency is this share of its caller's whole answer causes timeouts."""
RETRIES = 0.9
"""How well a failing dependency accounts for a failing caller's latency."""
OPTIONAL = 0.5
"""How much of a fault is expected to cross an optional dependency."""
THROUGH_UNSEEN = 0.85
"""How likely a fault is to pass through a service that is not measured."""
THROUGH_HEALTHY = 0.6
"""The same, through one that measures healthy."""
FAINTEST_TRAIL = 0.55
"""What the most broken line of symptoms still counts for."""
LONGEST_GAP = 3
"""How many quiet services in a row a fault is followed through."""
BUSY = 0.05
"""Below this share of an alerting service's traffic, a dependency is an ever less likely cause."""
LEAST_IMPACT = 0.3
"""What a service keeps that is too idle to account for the alerts. Fitted to the PetShop cases."""

# --- Causes that show nothing themselves

MOST_DEPENDENTS = 0.6
"""The share of its dependents that a silent cause is expected to hurt."""
COINCIDENCE = 0.4
"""The symptoms of further dependents that make a silent cause half certain."""
ONE_DEPENDENT = 0.3
"""One failing dependent is no coincidence to explain, so it counts for little."""
HEALTHY_TOGETHER = 0.6
"""A queue can stall and a network can delay, unseen by the service's own healthy metrics."""
HEALTHY_ALERTED = 0.85
"""The same, when several of its dependents alert."""
HEALTHY_SERVICE = 0.35
"""The same for a plain service, whose metrics would show what its callers' metrics do."""
HEALTHY_ALONE = 0.5
"""The same, for one failing dependent."""
UNLIKE = 0.3
"""A silent cause would hurt all its dependents in the same way."""
CALLS_SHARE = 0.25
"""A service waits on its calls once their rise is this share of its own."""
WAITING = 0.75
"""How clearly it must wait for a delay on the way to be suspected."""
EITHER_END = 0.5
"""What the waiting caller keeps, since the delay may be at either end of the link."""
DELAY = 0.8
"""A caller's wait, as evidence against the dependency."""
EXPLAINED_NEIGHBOUR = 0.3
"""What an alert counts against its node when a dependency already explains it."""
BY_CHANCE = 2
"""Every alert has some node and zone, and a small cluster has few, so this many prove nothing."""
NEIGHBOURS = 1.5
"""The further services on one node that make it half certain."""
ZONE = 0.8
"""A zone holds more services by chance than a node does."""

# --- Changes

CHANGE_KINDS: Mapping[str, float] = {
    "flag": 1.0,
    "deploy": 1.0,
    "config": 0.95,
    "scale": 0.6,
    "merge": 0.4,
    "restart": 0.3,
}
"""A merge may not be running anywhere yet, and restarts and scaling are often effects."""
BLAME = 0.2
"""The weight from which a change may be blamed."""
TIGHT = 0.7
"""The weight from which a change is blamed for what load or time alone could also cause."""
LEAST_FIT = 0.25
"""A change is not blamed if its service's health and position leave it less than this share."""
TREND_START = 0.95
"""The weight of the change at which a trend began, however long ago."""
ALERT_HALF_LIFE = 600.0
"""Without metrics, a change this long before the alert has half its weight."""
ALERT_SLACK = 30.0
"""Without metrics, how much after the alert a change may be stamped."""
HALF_LIFE_STEPS = 20
"""Each normal sample since a change speaks for it, and this many halve its weight."""
HALF_LIFE_RANGE = (45.0, 300.0)
"""The shortest and longest time that those samples may stand for."""
SLACK_RANGE = (3.0, 45.0)
"""A change is often reported as it finishes, so it may be stamped two samples after the onset."""
WORSE_RELEASE = 1.1
"""A service is worse since its change once its median is this multiple of its 90th percentile."""
BY_TIMING = 0.75
"""What a flag keeps of its weight when only its timing ties it to a service."""
NEAR_FLAG = 0.5
"""The weight from which a flag that affects nothing known casts doubt on every suspect."""
OLD_CHANGE = 0.3
"""The weight of the last change to a service that fails a check, however long ago it was made."""
UNTESTED = 0.5
"""What a change keeps on an untested dependency of a service that fails a check."""
NOBODY_HURT = 0.3
"""What a change keeps when no service just above it shows symptoms."""
CHANGED_HEALTHY = 0.2
"""What a change keeps on a service that measures healthy."""
CHANGED_UNSEEN = 0.85
"""What a change keeps on a service that is not measured."""
HUB = 3
"""A service with more callers than this would hurt many of them if it broke."""
HUB_LEAST, HUB_SLOPE = 0.3, 1.4
"""What a change to a hub keeps, and gains with the share of its callers that are hurt."""

# --- The score

DIRECT = 0.5
"""The bonus for trouble that cannot be inherited."""
MASS = 0.5
"""How much of a score depends on the symptoms that stand in a line above the candidate."""
ALERT_MASS = 0.5
"""What an alert adds to its service's place in that line."""
LEAST_COVERAGE = 0.3
"""What a service keeps that explains few of the alerts."""
LEAST_PLACE_COVERAGE = 0.2
"""The same for a node or zone."""
OFF_PATH = 0.5
"""What a service on no known path keeps if it fell sick with the others. The graph may err."""
OFF_PATH_APART = OFF_PATH / 3
"""The same, if it fell sick at another time."""

LATE = 0.4
"""What a service keeps that does not alert, and fell sick well after those that do."""
ABOVE_VICTIM = 1.02
"""What explains a victim scores at least this multiple of the victim's score."""

# --- Confidence

STRONG_LEAD = 1.5
"""A strong suspect's score, as a multiple of its best rival's."""
FAIR_LEAD = 1.15
"""The same, for a moderate one."""
AS_PLAUSIBLE = 0.75
"""Without metrics, another change is a rival if its service fits this share as well."""
MANY_TOGETHER = 0.85
"""The evidence from dependents that is strong by itself."""
