"""The sender model: which way each action can move a column of each meaning.

A column is fixed only where its meaning says so. What stays assumed is in ASSUMPTIONS.
"""

from collections.abc import Set

from hedgerow.flows.meanings import (
    ASSUMED,
    FLAGS,
    FOLLOWS_PADDING,
    HEADER_FIELDS,
    PAYLOAD,
    RECENT,
    SIZES,
    STATES,
    WITH_HEADERS,
    Meaning,
)
from hedgerow.flows.quantities import Condition, Quantity
from hedgerow.threat.formula import Trend
from hedgerow.threat.layout import Layout, Weights
from hedgerow.threat.states import DIALECTS

ASSUMPTIONS = (
    "A proof covers what a sender adds to a flow. It assumes the same protocol and service, the "
    "same answer in the same packets, and that the sender neither leaves out a packet, not even "
    "a closing one, nor sends one sooner."
)
PADDING = frozenset({"wait", "pad", "send", "close"})
_FIXED, _UP, _DOWN, _EITHER = Trend.FIXED, Trend.UP, Trend.DOWN, Trend.EITHER


def _of_replies(one: Meaning) -> Trend:
    """Each extra packet may draw a reply, which has no payload."""
    if one.measure in ("data packets", "psh flags", "urg flags") or one.measure in HEADER_FIELDS:
        return _FIXED
    if one.measure == PAYLOAD and one.statistic in ("total", "max"):
        return _FIXED
    if one.measure in SIZES and one.statistic in ("min", "max"):
        return _DOWN if one.statistic == "min" else _UP
    return _UP if one.is_total and one.measure not in FLAGS else _EITHER


def _under_padding(one: Meaning) -> Trend:
    """Waiting, padding, sending and closing. Each takes packets and time, so they move alike."""
    if one.measure in (*ASSUMED, RECENT) or one.measure in HEADER_FIELDS:
        return _FIXED
    if one.side == "reply" and one.statistic != "rate":
        return _of_replies(one)
    # A RST takes the place of a FIN, and need not carry ACK.
    is_closing_flag = one.measure in ("fin flags", "rst flags", "ack flags")
    rises = (one.is_total and not is_closing_flag) or one.measure == "handshake time"
    return _UP if rises else _EITHER


def _under_header(one: Meaning) -> Trend:
    """Options can be added or dropped, so any size that counts the sender's headers can fall."""
    is_own = one.measure in (*HEADER_FIELDS, *FLAGS, *WITH_HEADERS, "header bytes")
    return _EITHER if is_own and one.side != "reply" else _FIXED


def trend_under(actions: Set[str], one: Meaning | None) -> Trend:
    """For a column that has no formula. One of unknown meaning is the sender's."""
    if one is None or one.measure in ("free", "formula"):
        return _EITHER
    trend = _FIXED
    if actions & PADDING:
        trend |= _EITHER if one.measure in (*STATES, FOLLOWS_PADDING) else _under_padding(one)
    if "header" in actions:
        trend |= _under_header(one)
    if actions & {"pace", "split"} and one.measure == RECENT:
        trend |= _EITHER
    if "split" in actions and one.measure not in (*ASSUMED, *HEADER_FIELDS, *STATES):
        trend |= _EITHER
    return _EITHER if trend and one.either_way else trend


def reply_total(layout: Layout) -> Weights:
    """A total that is above 0 exactly if the other host answered."""
    totals = (layout.total(measure, "reply") for measure in ("packets", "ip bytes", "frame bytes"))
    return next(filter(None, totals), ())


def _combined(*parts: tuple[Weights, float]) -> Weights:
    return tuple((name, factor * weight) for weights, factor in parts for name, weight in weights)


def _outcomes(layout: Layout) -> list[Quantity]:
    """The state's group: whether the other host answered, and whether it refused."""
    found = []
    if replies := reply_total(layout):
        found.append(Quantity(name="answered", weights=replies, sign_only=True))
    # The states do not tell an unanswered flow for certain, as OTH may be either.
    if layout.state and (rejected := DIALECTS[layout.meanings[layout.state].measure].rejected):
        condition = Condition(column=layout.state, among=rejected)
        found.append(Quantity(name="rejected", condition=condition))
    return found


def invariants(layout: Layout, actions: Set[str]) -> dict[Quantity, Trend]:
    """Quantities that these actions cannot lower, though they move the columns behind them."""
    if not layout.physical or "split" in actions:
        return {}
    found = dict.fromkeys(_outcomes(layout), _FIXED)
    rising = _UP if actions & PADDING else _FIXED
    packets = layout.total("packets", "reply")
    for measure in WITH_HEADERS:
        # The reply's payload lies between these two, however many empty replies are added.
        if packets and (sizes := layout.total(measure, "reply")):
            least, most = layout.empty_packet(measure)
            above, below = ((sizes, 1), (packets, -least)), ((sizes, -1), (packets, most))
            if least:
                found[Quantity(name="reply payload at most", weights=_combined(*above))] = rising
            found[Quantity(name="reply payload at least, negated", weights=_combined(*below))] = (
                rising
            )
        # Only TCP has options to drop.
        if layout.is_tcp and (own := layout.column(measure, "sender")):
            not_tcp = layout.is_tcp.model_copy(update={"negated": True})
            quantity = Quantity(
                name="sender bytes outside TCP", weights=((own, 1.0),), condition=not_tcp
            )
            found[quantity] = rising
    return found
