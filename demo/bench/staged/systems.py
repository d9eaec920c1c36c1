"""Made-up systems: a front end, the services below it, and their datastores."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

_FRONTS = "web storefront gateway portal edge-api bff frontend public-api www app-server"
_TRADES = (
    "cart orders pricing catalog inventory shipping reviews coupons returns wishlist tax search",
    "ledger transfers accounts statements cards limits kyc fx payouts disputes loans rates",
    "rides dispatch drivers routes fares geocoder trips ratings eta zones vehicles promos",
    "playback library profiles captions encoder licences feed comments uploads ads tags charts",
    "bookings rooms guests calendar quotes invoices loyalty offers itinerary seats agents visas",
    "patients claims referrals labs scheduling consent pharmacy records triage wards forms cover",
)
_STYLES = ("{}", "{}", "{}-service", "{}-api", "{}svc", "svc-{}")
_ENGINES = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongo": 27017}


@dataclass
class MadeUpSystem:
    services: list[str]
    """Callers before callees, so the front end is first."""
    stores: dict[str, tuple[str, int]]
    """Each datastore's engine and port."""
    edges: list[tuple[str, str]]
    spare: list[str]
    """Names in the same style that are not in use."""

    def callers(self, name: str) -> list[str]:
        return [caller for caller, callee in self.edges if callee == name]

    def callees(self, name: str) -> list[str]:
        return [callee for caller, callee in self.edges if caller == name]


def make_up(rng: Random, size: int, engines: Sequence[str] = tuple(_ENGINES)) -> MadeUpSystem:
    """Return a system of `size` services, at least three deep, and one or two datastores."""
    style, words = rng.choice(_STYLES), rng.sample(rng.choice(_TRADES).split(), 12)
    names = [rng.choice(_FRONTS.split()), *map(style.format, words)]
    services, edges = names[:size], [(names[0], names[1]), (names[1], names[2])]
    for n in range(3, size):
        callers = rng.sample(services[:n], rng.choice((1, 1, 2)))
        edges += [(caller, services[n]) for caller in callers]
    stores = {}
    for n in rng.sample(range(1, size), rng.choice((1, 2))):
        engine = rng.choice(engines)
        name = f"{words[n - 1]}-{rng.choice((engine, 'db', 'store'))}"
        stores[name] = (engine, _ENGINES[engine])
        edges.append((services[n], name))
    return MadeUpSystem(services, stores, edges, names[size:])


def versions(rng: Random) -> list[str]:
    """Return successive releases' names, in one of the usual styles."""
    major, minor, build = rng.randrange(1, 5), rng.randrange(30), rng.randrange(100, 9000)
    return rng.choice(
        (
            [f"v{major}.{minor}.{n}" for n in range(6)],
            [f"{major}.{minor + n}.0" for n in range(6)],
            [f"build-{build + n * 3}" for n in range(6)],
            [f"sha-{rng.randbytes(4).hex()[:7]}" for _ in range(6)],
        )
    )
