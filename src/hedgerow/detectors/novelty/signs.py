"""What about a row is new to its device, as expressions on the columns that `Lookups` adds."""

import polars as pl

from hedgerow.detectors.novelty.kinds import ABUSED, LOGINS
from hedgerow.detectors.novelty.measures import is_habitual, is_personal
from hedgerow.flows.connections import EPHEMERAL_FROM, NTP

ENOUGH_FLOWS = 20  # of one habit, before its peers and sizes are trusted

_col = pl.col
_outside = ~_col("peer_local")

is_news = _col("known") & is_habitual & ~_col("upkeep") & ~is_personal
is_news &= ~(_col("general") & _col("of_phones"))  # what another phone does with the same server
rotates = pl.when("peer_local").then("rotates_local").otherwise("rotates_outside")

# A named peer is known by its domain, and any other by its network. A session that began before
# training did was met with no name, and may well come back with one.
is_stranger = ~(
    pl.when(_col("domain").is_not_null())
    .then(_col("own_domain") | _col("met_unnamed").fill_null(False))
    .otherwise(_col("met_unnamed").is_not_null() | (_col("shared") & _outside))
)
is_new_service = is_news & (
    _col("habit_flows").is_null() | (_col("fallback") & is_stranger & ~rotates)
)

# What sound devices fall back on when their usual servers fail.
is_standby = _outside & ~_col("serves") & _col("service").is_in(["icmp", "udp/53", NTP])
_is_lost_call = (
    _col("failed")
    & ~_outside
    & _col("service").str.starts_with("tcp/")
    & (_col("port") >= EPHEMERAL_FROM)
)
# New services that sound devices often try once, and that so count only if they are kept up:
# those, another port of a domain that the device knows, and a local call back that is not answered.
is_weak_service = (
    is_new_service
    & ~_col("serves")
    & ~_col("service").is_in([*ABUSED, *LOGINS])
    & (is_standby | _col("own_domain") | _is_lost_call)
)

# A few long sessions with unnamed servers do not show whether those servers move.
_is_settled = (
    (_col("habit_flows") >= ENOUGH_FLOWS)
    | (_col("habit_domains") > 0)
    | (_col("outside_networks") == 0) & ~_col("rotates_outside")
).fill_null(True)
skips_look_up = _col("looks_up") & _col("has_names") & _col("domain").is_null()
_stands_out = _col("domain").is_not_null() | (
    _is_settled & (skips_look_up | ~_col("rotates_outside").fill_null(False))
)
_is_newcomers = (_col("stage") == "other-peer") & ~_col("general") & ~_col("upkeep")
# The rows whose meetings with their peer are counted.
is_followed = _col("traffic") & (
    is_weak_service
    | (_outside & ~_col("serves") & ((is_news & is_stranger & _stands_out) | _is_newcomers))
)
half_hours_needed = pl.when(skips_look_up | (_col("interval") > 0)).then(3).otherwise(4)
