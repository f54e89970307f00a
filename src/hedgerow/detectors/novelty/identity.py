"""Who is at each end: a device is its hardware address, and an outside peer is its name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from hedgerow.core.quantities import HOUR
from hedgerow.core.validation import StrictModel
from hedgerow.detectors.novelty.baseline import Baseline
from hedgerow.flows.addresses import canonical
from hedgerow.flows.domains import registered_domains
from hedgerow.flows.spool import Partitions, Spool

MAX_REMEMBERED = 16_384
_MAX_OF_ONE_OWNER = 2_048
_MAX_ROUTERS = 64
_RETURNS, _RETURN_HALF_HOURS = 8, 3  # to one address, either of which shows a router
_MAC = r"^([0-9a-f]{2}:){5}[0-9a-f]{2}$"
_RANDOM_MAC = r"^[0-9a-f][26ae](:[0-9a-f]{2}){5}$"  # the locally administered bit
_STRANGERS = ""  # the one owner of all that unknown devices say

_OF_ADDRESSES = ["time", "ours", "device", "mac", "peer", "peer_mac", "peer_local", "to_group"]
_col = pl.col
Remembered = tuple[str, str, str]


def is_mac(device: pl.Expr) -> pl.Expr:
    return device.str.contains(_MAC)


def is_random_mac(device: pl.Expr) -> pl.Expr:
    return device.str.contains(_RANDOM_MAC)


class Latest:
    """The latest value of each key. An owner that floods it pushes out only its own entries."""

    def __init__(self, saved: Iterable[Remembered] = ()) -> None:
        columns = dict.fromkeys(("key", "value", "owner"), pl.String)
        self._table = pl.DataFrame(list(saved), columns, orient="row").unique(
            "key", keep="last", maintain_order=True
        )

    def __len__(self) -> int:
        return self._table.height

    def save(self) -> list[Remembered]:
        return self._table.rows()

    def fill(self, rows: pl.DataFrame) -> pl.Series:
        """For rows of `key`, `value` and `owner`: the value, or else the key's latest before it."""
        values = rows["value"]
        if stated := rows.height - values.null_count():
            values = rows.select(_col("value").forward_fill().over("key")).to_series()
        if self._table.height and values.has_nulls():
            known = rows.select("key").join(self._table, "key", "left", maintain_order="left")
            values = values.fill_null(known["value"])
        if stated:
            table = pl.concat([self._table, rows.select(self._table.columns).drop_nulls()])
            age = pl.int_range(pl.len()).reverse().over("owner")
            table = table.filter(_col("key").is_last_distinct()).with_columns(age=age)
            # Once it is full, the owners with the most entries give way.
            oldest = table["age"].sort()[:MAX_REMEMBERED][-1] if table.height else 0
            self._table = table.filter(_col("age") <= min(oldest, _MAX_OF_ONE_OWNER)).drop("age")
        return values


class SavedDirectory(StrictModel):
    leases: list[Remembered] = []
    hosts: list[Remembered] = []
    names: list[Remembered] = []
    own_names: list[Remembered] = []
    routers: list[str] = []
    holders: dict[str, str] = {}


def _has_macs(seen: pl.DataFrame) -> bool:
    return bool(seen["mac"].count() or seen["peer_mac"].count())


def _gateways(seen: pl.DataFrame) -> list[str]:
    """Frames to and from the outside carry a router's hardware address.

    IPv6 does not show that, as a device's own global address counts as outside.
    """
    outside = seen.select("peer", "peer_mac").filter(
        seen["ours"] & ~seen["peer_local"] & ~seen["to_group"]
    )
    outside = outside.filter(~_col("peer").str.contains(r":|^0\."))
    return outside["peer_mac"].drop_nulls().unique(maintain_order=True).to_list()


def _local_ends(seen: pl.DataFrame) -> pl.DataFrame:
    """`key` and `value`: the address and the hardware address of each device, then of its peer."""
    is_local = _col("peer_local") & ~_col("to_group")
    ends = [
        seen.select("time", key=pl.when("ours").then("device"), value="mac"),
        seen.select("time", key=pl.when(is_local).then("peer"), value="peer_mac"),
    ]
    row = pl.int_range(2 * seen.height, eager=True)
    both = pl.concat(ends)[row // 2 + row % 2 * seen.height]
    return both.with_columns(value=pl.when(_col("key").is_not_null()).then("value"))


def _routers(claims: pl.DataFrame) -> list[str]:
    """A device that moves does not keep coming back to an address that it has only just left."""
    leased = claims.filter(~_col("key").str.contains(r":|^169\.254\."))
    is_back = (_col("key") != _col("key").shift()).over("value") & (
        _col("time").diff().over("value", "key").fill_null(2 * HOUR) < HOUR
    )
    often = (pl.len() >= _RETURNS) | ((_col("time") // (HOUR / 2)).n_unique() >= _RETURN_HALF_HOURS)
    returns = leased.filter(is_back).group_by("value", "key").agg(often=often).filter("often")
    return returns["value"].to_list()


def first_directory(seen: Spool, parts: int) -> SavedDirectory:
    """For a whole history: its routers, and the first holder of each address."""
    routers: set[str] = set()
    firsts = []

    def claims() -> Iterator[pl.DataFrame]:
        for run in filter(_has_macs, seen.frames(_OF_ADDRESSES)):
            routers.update(_gateways(run))
            found = _local_ends(run).drop_nulls("value")
            firsts.append(found.unique(["key", "value"], keep="first", maintain_order=True))
            yield found

    for part in Partitions(claims(), "value", parts):
        routers.update(_routers(part))
    if not firsts:
        return SavedDirectory()
    held = pl.concat(firsts).filter(~_col("value").is_in(list(routers))).unique("key", keep="first")
    leases = held.sort("key").select("key", "value", owner="value").rows()
    return SavedDirectory(leases=leases, routers=sorted(routers))


class Directory:
    """What the flows and events so far have said of addresses."""

    def __init__(self, saved: SavedDirectory, baseline: Baseline | None = None) -> None:
        self._devices = devices = baseline.devices if baseline else {}
        trained = [(key, mac, mac) for key, mac in baseline.leases.items()] if baseline else []
        self._leases, self._hosts = Latest([*trained, *saved.leases]), Latest(saved.hosts)
        self._names, self._own_names = Latest(saved.names), Latest(saved.own_names)
        self.routers = list(
            dict.fromkeys([*(baseline.routers if baseline else ()), *saved.routers])
        )
        # A device that was learnt from flows alone is whichever is first seen to hold its address.
        self._holders = {key: mac for key, mac in saved.holders.items() if key in devices}
        self._known = pl.Series(list(devices), dtype=pl.String).implode()
        general = {id_: one.host_name for id_, one in devices.items() if one.general_purpose}
        phones = pl.DataFrame(
            list(general.items()), {"id": pl.String, "host": pl.String}, orient="row"
        )
        self._phones = dict(
            phones.filter(is_random_mac(_col("id"))).drop_nulls().select("host", "id").rows()
        )

    def save(self) -> SavedDirectory:
        return SavedDirectory.model_construct(
            leases=self._leases.save(),
            hosts=self._hosts.save(),
            names=self._names.save(),
            own_names=self._own_names.save(),
            routers=self.routers,
            holders=self._holders,
        )

    @property
    def leases(self) -> Mapping[str, str]:
        return {address: mac for address, mac, _ in self._leases.save()}

    def _owner(self, device: str) -> pl.Expr:
        """In training every device counts as known."""
        is_known = _col(device).is_in(self._known) | (not self._devices)
        return pl.when(is_known).then(device).otherwise(pl.lit(_STRANGERS))

    def _adopted(self, ends: pl.DataFrame) -> dict[str, str]:
        """By hardware address, the devices that training knew only by their IP addresses."""
        claims = ends.filter(_col("key").is_in(self._known), ~_col("mac").is_in(self._known))
        firsts = claims.select("key", "mac").unique("key", keep="first", maintain_order=True)
        self._holders = dict(firsts.rows()) | self._holders
        held = Counter(self._holders.values())  # one that holds several is a router's
        return {mac: address for address, mac in self._holders.items() if held[mac] == 1}

    def _with_devices(self, seen: pl.DataFrame) -> pl.DataFrame:
        if not (len(self._leases) or _has_macs(seen)):
            unnamed = pl.lit(None, pl.String)
            return seen.with_columns(device_id="device", peer_id="peer", host_name=unnamed)
        new = [one for one in _gateways(seen) if one not in (*self._devices, *self.routers)]
        self.routers += new[: max(0, _MAX_ROUTERS - len(self.routers))]
        ends = _local_ends(seen).with_columns(
            value=pl.when(~_col("value").is_in(self.routers)).then("value")
        )
        ends = ends.with_columns(
            mac=self._leases.fill(ends.with_columns(owner=self._owner("value")))
        )
        leased = seen.select(pl.when(_col("event") == "lease").then("name")).to_series()
        stated = leased.clear(ends.height).scatter(
            pl.int_range(0, ends.height, 2, eager=True), leased
        )
        hosts = self._hosts.fill(ends.select(key="mac", value=stated, owner=self._owner("mac")))
        # A phone draws a new hardware address now and then, and keeps its host name.
        phone = pl.lit(hosts).replace_strict(self._phones, default=None, return_dtype=pl.String)
        mac, address, moved = _col("mac"), _col("key"), self._adopted(ends)
        holder = address.replace_strict(self._holders, default=None, return_dtype=pl.String)
        ids = ends.select(
            pl.coalesce(
                pl.when(mac.is_in(self._known)).then(mac),
                pl.when(address.is_in(self._known) & (holder == mac).fill_null(True)).then(address),
                mac.replace_strict(moved, default=None, return_dtype=pl.String),
                pl.when(is_random_mac(mac)).then(phone),
                mac,
            )
        ).to_series()
        return seen.with_columns(
            device_id=ids.gather_every(2).fill_null(seen["device"]),
            peer_id=ids.gather_every(2, 1).fill_null(seen["peer"]),
            host_name=hosts.gather_every(2),
        )

    def _peer_names(self, seen: pl.DataFrame) -> pl.Series:
        """The name that the device itself used, or else the latest that any device did."""
        is_naming = _col("event").is_in(["answer", "tls"])
        if not (len(self._names) or seen.select(is_naming.any()).item()):
            return seen["name"].clear(seen.height)
        answers = seen["answer"]
        spellings = answers.filter(answers.str.contains(":", literal=True)).unique().to_list()
        answers = answers.replace({text: canonical(text) for text in spellings})
        rows = seen.select(
            "device_id",
            key=pl.coalesce(answers, "peer"),
            value=pl.when(is_naming & ~_col("inbound")).then("name"),
            owner=self._owner("device_id"),
        )
        own = self._own_names.fill(rows.with_columns(key=pl.format("{} {}", "device_id", "key")))
        return own.fill_null(self._names.fill(rows))

    def identify(self, seen: pl.DataFrame) -> pl.DataFrame:
        """Adds `device_id`, `host_name`, `peer_id`, `peer_name`, `domain` and `asked`.

        `domain` is that of an outside peer's name, and `asked` that of a DNS question.
        `has_names` says whether the source has yet been seen to give names.
        """
        had_names, seen = len(self._names) > 0, self._with_devices(seen)
        names = self._peer_names(seen)
        is_named = ~_col("peer_local") & _col("event").ne_missing("answer")
        seen = seen.with_columns(
            peer_name=pl.when(is_named).then(names),
            has_names=(names.is_not_null().cum_sum() > 0) | had_names,
        )
        questions = seen.select(pl.when(_col("event") == "question").then("name")).to_series()
        return seen.with_columns(
            domain=registered_domains(seen["peer_name"]), asked=registered_domains(questions)
        ).with_columns(
            peer_id=pl.coalesce("domain", "peer_id"),
            network=pl.when("peer_local").then("peer_id").otherwise("network"),
        )
