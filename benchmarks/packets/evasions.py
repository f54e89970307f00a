"""Evasions found on a table of `portable` flows, written as packets, metered and scored again."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from dpkt.tcp import TH_ACK, TH_RST, TH_SYN

import hedgerow
from benchmarks.packets.conversations import (
    SECOND,
    Conversation,
    Packet,
    conversation_number,
    write_capture,
)
from benchmarks.packets.tcp import NOP, next_sequence
from hedgerow.readers.conn import IDLE_SECONDS
from hedgerow.threat.attacks.multiscale import multiscale_search
from hedgerow.threat.binding import bind_policies
from hedgerow.threat.bracket import attack_once
from hedgerow.threat.cheapest import smallest_changes
from hedgerow.threat.cohorts import cohort_of
from hedgerow.threat.oracle import Oracle

_HEADERS = {"tcp": 40, "udp": 28, "icmp": 28}  # the least IP bytes in a packet
_MTU, _LARGEST_PACKET, _MOST_OPTIONS = 1_500, 65_535, 40
_MOST_PACKETS = 20_000  # in a conversation that is worth writing
_COUNTS = ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"]


def why_impossible(flow):
    """Why no conversation gives this flow, or None. Tables hold such flows before any attack."""
    sent, received = flow["orig_pkts"], flow["resp_pkts"]
    if flow["proto"] not in _HEADERS:
        return "another protocol"
    if not sent:
        return "no packet from the sender"
    for packets, size in ((sent, flow["orig_ip_bytes"]), (received, flow["resp_ip_bytes"])):
        if not _HEADERS[flow["proto"]] * packets <= size <= _LARGEST_PACKET * packets:
            return "bytes that its packets cannot hold"
    if flow["duration"] > (IDLE_SECONDS - 1) * (sent + received - 1):
        return "a duration that its packets cannot span"
    if (flow["coarse_state"] == "unanswered") != (received == 0):
        return "a state that its replies contradict"
    return None


def _sizes(total, packets):
    each, rest = divmod(int(total), max(1, int(packets)))
    return [each + (index < rest) for index in range(int(packets))]


def _flags(state, from_sender, is_first):
    if state == "answered":
        return TH_SYN * is_first | TH_ACK * (not is_first or not from_sender)
    return TH_SYN if from_sender else TH_RST | TH_ACK


def conversation_of(flow):
    """The two hosts take turns, at even gaps, with packets of even sizes."""
    sizes = {
        True: _sizes(flow["orig_ip_bytes"], flow["orig_pkts"]),
        False: _sizes(flow["resp_ip_bytes"], flow["resp_pkts"]),
    }
    turns = sorted((n, not side) for side, own in sizes.items() for n in range(len(own)))
    span, state = round(flow["duration"], 6) * SECOND, flow["coarse_state"]
    packets, latest = [], {True: [], False: []}
    for place, (number, is_reply) in enumerate(turns):
        side, time = not is_reply, round(span * place / max(1, len(turns) - 1))
        size = sizes[side][number] - _HEADERS[flow["proto"]]
        if flow["proto"] != "tcp":
            packets.append(Packet(time, side, bytes(size)))
            continue
        options = NOP * (min(size, _MOST_OPTIONS) // 4 * 4)
        flags = _flags(state, side, number == 0)
        seq = next_sequence(latest[side], side) * (state == "answered")
        ack = next_sequence(latest[not side], not side) * bool(flags & TH_ACK)
        packets.append(
            Packet(time, side, bytes(size - len(options)), flags, seq, ack, options=options)
        )
        latest[side] = packets[-1:]
    return Conversation(flow["proto"], tuple(packets))


def cheapest_evasions(model, flows, detected, benign, rng):
    """Of the `detected` flows, those that evade under `sender`: as they came, and as they evade."""
    specs = {"sender": flows.profile.policies["sender"]}
    training = flows.to_frame().select(list(flows.features))
    (policy,) = bind_policies(specs, training, flows.features, flows.profile)
    cohort, rows = cohort_of(policy, detected), np.arange(detected.height)
    oracle = Oracle(cohort, model, rows, model.judge(detected).score)
    donors = cohort.values_of(benign)
    attack_once(multiscale_search, oracle, policy.budgets[-1], rows >= 0, donors, rng)
    evaded = rows[oracle.evaded]
    values = smallest_changes(cohort, model, evaded, oracle.best[evaded])
    return detected[evaded], cohort.flows(evaded, values)


def _through_packets(model, flows, path):
    """Each flow as Hedgerow reads it back from a capture, and whether it alerts there."""
    write_capture(path, [conversation_of(flow) for flow in flows.iter_rows(named=True)])
    read = hedgerow.read_flows(path, profile="portable")
    table = read.to_frame().with_columns(model.score(read)["alert"])
    numbers = pl.Series([conversation_number(address) for address in table["id.orig_h"]])
    if sorted(numbers.fill_null(-1)) != list(range(flows.height)):
        raise RuntimeError("The meter did not give one flow for each conversation.")
    return table[numbers.arg_sort()]


def _why_it_alerts(evasion, metered):
    if any(evasion[name] != metered[name] for name in (*_COUNTS, "proto", "coarse_state")):
        return "metered as another flow"
    if abs(evasion["duration"] - metered["duration"]) < 1e-6:
        return "its duration needs finer than the meter's microseconds"
    return "metered with another duration"


def _why_unwritten(original, evasion):
    if reason := why_impossible(original):
        return f"the original flow has {reason}"
    if reason := why_impossible(evasion):
        return f"the evasion has {reason}"
    original_size, size = (one["orig_ip_bytes"] / one["orig_pkts"] for one in (original, evasion))
    if size > max(_MTU, original_size):
        return "the evasion has packets over the MTU"
    is_long = evasion["orig_pkts"] + evasion["resp_pkts"] > _MOST_PACKETS
    return f"over {_MOST_PACKETS:,} packets" if is_long else None


@dataclass(frozen=True)
class WrittenEvasions:
    attacked: int
    evaded: int
    unwritten: Counter  # by cause
    originals_alerting: int  # of those written: the control, through packets but not edited
    still_alerting: Counter  # by cause

    @property
    def written(self):
        return self.evaded - self.unwritten.total()


def check_evasions(table, is_attack, folder, attacked, seed=0, quick=False):
    """Trains a `booster` on most of a labelled table, and attacks distinct flows of the rest."""
    rng = np.random.default_rng(seed)
    is_test, is_attack = rng.random(table.height) < 0.3, np.asarray(is_attack)
    flows = hedgerow.read_flows(table.filter(~is_test), profile="portable")
    model = hedgerow.train(flows, detector="booster", quick=quick)
    every = hedgerow.read_flows(table, profile="portable").to_frame().select(list(flows.features))
    attacks = every.filter(is_test & is_attack).unique(maintain_order=True)
    detected = attacks.filter(model.judge(attacks).alert)
    detected = detected[rng.permutation(detected.height)[:attacked]]
    before, after = cheapest_evasions(
        model, flows, detected, every.filter(~is_test & ~is_attack), rng
    )

    causes = list(map(_why_unwritten, before.to_dicts(), after.to_dicts()))
    is_written = np.array([cause is None for cause in causes])
    before, after = before.filter(is_written), after.filter(is_written)
    control = _through_packets(model, before, folder / "originals.pcap")
    metered = _through_packets(model, after, folder / "evasions.pcap")
    alerting = (frame.filter(metered["alert"]).to_dicts() for frame in (after, metered))
    return WrittenEvasions(
        detected.height,
        len(causes),
        Counter(filter(None, causes)),
        control["alert"].sum(),
        Counter(map(_why_it_alerts, *alerting)),
    )
