"""Try to remove proved alerts with edits that a real sender could make.

The edits come from TCP and from each table's columns. This script knows nothing of Hedgerow's
sender model, and must stay so: it only trains and scores.
"""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

import hedgerow
from benchmarks.harness import data_file

SIZES = (1, 10, 100, 10_000)  # roughly, the packets or seconds that an edit adds
MTU, BARE_TCP, BARE_UDP, TIMESTAMPS = 1_500, 40, 28, 12  # IP bytes
LONGEST_GAP, TEST_SHARE, SEED = 50, 0.3, 2027


def ratio(top, bottom):
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


class Table:
    """Rows under edit. A subclass says what each thing that a sender does makes of its columns."""

    def __init__(self, rows, rng):
        self.rng, self.count, self.original = rng, rows.height, rows
        self.columns = {
            one.name: one.to_numpy().astype(float if one.dtype.is_numeric() else object)
            for one in rows
        }
        self.tcp = self["proto"] == "tcp"
        self.answered = self[self.REPLIES] > 0
        self.acknowledges = self.tcp & self.answered

    def __getitem__(self, name):
        return self.columns[name]

    def __setitem__(self, name, values):
        self.columns[name] = values

    def put(self, name, where, values):
        self[name] = np.where(where, values, self[name])

    def draw(self, low, high):
        return self.rng.integers(low, high + 1, self.count)

    def choose(self, *values):
        return self.rng.choice(values, self.count)

    def spare_in_each_packet(self):
        return np.floor(MTU - ratio(self[self.SENT_BYTES], self[self.SENT])).clip(0)

    def set_fields(self):
        """TTL, window and sequence base, where the table has them."""

    def change_pace(self, size):
        """Counts over recent connections, where the table has them."""

    def rows(self):
        return pl.DataFrame(
            pl.Series(name, values.tolist() if values.dtype == object else values)
            for name, values in self.columns.items()
        )


class UnswNb15(Table):
    """Argus's columns. Bytes are IP bytes."""

    FILE, LABEL, BENIGN = "unsw-nb15/UNSW_NB15_testing-set.csv.gz", "label", [0]
    NOT_FEATURES = ("id", "attack_cat")
    SENT, REPLIES, SENT_BYTES = "spkts", "dpkts", "sbytes"

    def wait(self, seconds):
        self["dur"] += seconds
        late_ack = seconds * self.choose(0, 0.01) * (self["ackdat"] > 0)
        self["ackdat"] += late_ack
        self["tcprtt"] += late_ack
        for jitter, packets in (("sjit", "spkts"), ("djit", "dpkts")):
            spread = 1_000 * seconds / np.sqrt(self[packets].clip(1)) * (self[packets] > 2)
            self[jitter] = np.hypot(self[jitter], spread)

    def pad(self, each):
        self["sbytes"] += each * self["spkts"]

    def send(self, count, payload, replies, reply_options):
        self["spkts"] += count
        self["sbytes"] += count * (payload + np.where(self.tcp, BARE_TCP, BARE_UDP))
        self["sloss"] += np.floor(count * self.choose(0, 0.5)) * self.tcp
        self["dpkts"] += replies
        self["dbytes"] += replies * (BARE_TCP + reply_options)

    def close(self):
        self.put("state", self.acknowledges, self.choose("FIN", "RST", "CON"))
        self.put("state", self.tcp & ~self.answered, self.choose("REQ", "RST"))

    def set_fields(self):
        self["sttl"] = np.where(self.choose(0, 1), self.draw(1, 255), self.choose(31, 62, 64, 254))
        self["ct_state_ttl"] = self.draw(0, 6)
        self.put("swin", self.tcp, self.choose(0, 64, 255))
        self.put("stcpb", self.tcp, self.draw(0, 2**32 - 1))

    def add_options(self, each):
        bare = BARE_TCP * self["spkts"]
        self.put("sbytes", self.tcp, np.maximum(self["sbytes"] + each * self["spkts"], bare))

    def change_pace(self, size):
        is_slow = self.choose(True, False)
        for name in self.columns:
            if name.endswith("_ltm") or name.startswith("ct_srv"):
                decoys = np.minimum(self[name] + self.draw(0, size), 100)
                self[name] = np.where(is_slow, np.maximum(self[name] - size, 1), decoys)

    def leave_out_close(self):
        closed = (self["state"] == "FIN") & (self["spkts"] > 4) & (self["dpkts"] > 3)
        self.put("state", closed, "CON")
        for packets, size in (("spkts", "sbytes"), ("dpkts", "dbytes")):
            self[packets] -= closed
            self[size] -= closed * BARE_TCP

    def negotiate_options(self):
        """Offers timestamps to a peer whose packets are too short to have had them."""
        agrees = self.acknowledges & (self["dbytes"] < (BARE_TCP + TIMESTAMPS) * self["dpkts"])
        self["sbytes"] += agrees * TIMESTAMPS * self["spkts"]
        self["dbytes"] += agrees * TIMESTAMPS * self["dpkts"]

    def rows(self):
        totals = ("dur", "spkts", "dpkts", "sbytes", "dbytes")
        edited = np.any([self[name] != self.original[name].to_numpy() for name in totals], axis=0)
        self.put("rate", edited, ratio(self["spkts"] + self["dpkts"] - 1, self["dur"]))
        for side in "sd":
            mean, gaps = ratio(self[f"{side}bytes"], self[f"{side}pkts"]), self[f"{side}pkts"] - 1
            self.put(f"{side}mean", edited, np.round(mean))
            self.put(f"{side}load", edited, ratio(8 * mean * gaps.clip(0), self["dur"]))
            self.put(f"{side}inpkt", edited, ratio(1_000 * self["dur"], gaps))
        return super().rows()


class TonIot(Table):
    """Zeek's columns."""

    FILE, LABEL, BENIGN = "ton-iot/train_test_network.csv.gz", "label", [0]
    NOT_FEATURES = ("src_ip", "src_port", "dst_ip", "dst_port", "type")
    SENT, REPLIES, SENT_BYTES = "src_pkts", "dst_pkts", "src_ip_bytes"
    CLOSES = (
        (("SF", "S1", "S2", "RSTO"), ("SF", "S1", "S2", "RSTO")),
        (("S3",), ("SF", "RSTO")),
        (("S0", "SH", "RSTOS0"), ("S0", "SH", "RSTOS0")),
        (("OTH",), ("SH", "RSTOS0")),
    )

    def wait(self, seconds):
        self["duration"] += seconds

    def pad(self, each):
        self["src_bytes"] += each * self["src_pkts"]
        self["src_ip_bytes"] += each * self["src_pkts"]

    def send(self, count, payload, replies, reply_options):
        self["src_pkts"] += count
        self["src_bytes"] += count * payload * np.where(self.tcp, self.choose(0, 1, 1), 1)
        self["src_ip_bytes"] += count * (payload + np.where(self.tcp, BARE_TCP, BARE_UDP))
        self["dst_pkts"] += replies
        self["dst_ip_bytes"] += replies * (BARE_TCP + reply_options)

    def close(self):
        state = self["conn_state"]
        for before, after in self.CLOSES:
            self.put("conn_state", self.tcp & np.isin(state, before), self.choose(*after))

    def _options(self, side):
        """All of one side's option bytes, or 0 where retransmissions hide them."""
        packets = self[f"{side}_pkts"]
        beyond = self[f"{side}_ip_bytes"] - self[f"{side}_bytes"] - BARE_TCP * packets
        return beyond * (self.tcp & (beyond > 0) & (beyond <= 20 * packets))

    def add_options(self, each):
        self["src_ip_bytes"] += self.tcp * np.maximum(
            each * self["src_pkts"], -self._options("src")
        )

    def leave_out_close(self):
        closed = self.tcp & (self["conn_state"] == "SF")
        closed &= (self["src_pkts"] > 3) & (self["dst_pkts"] > 2)
        self.put("conn_state", closed, "S1")
        for side in ("src", "dst"):
            has_timestamps = self._options(side) >= TIMESTAMPS * self[f"{side}_pkts"]
            self[f"{side}_pkts"] -= closed
            self[f"{side}_ip_bytes"] -= closed * (BARE_TCP + TIMESTAMPS * has_timestamps)

    def negotiate_options(self):
        """Offers none, so the peer uses none."""
        for side in ("src", "dst"):
            self[f"{side}_ip_bytes"] -= self._options(side) * (self["src_pkts"] > 0)


class RtIot2022(Table):
    """Zeek Flowmeter's columns. Gaps are in microseconds."""

    FILE, LABEL = "rt-iot2022/RT_IOT2022.csv.gz", "Attack_type"
    BENIGN = ["Thing_Speak", "MQTT_Publish", "Wipro_bulb"]
    NOT_FEATURES = ("id.orig_p", "id.resp_p")
    SENT, REPLIES = "fwd_pkts_tot", "bwd_pkts_tot"

    def _packets(self, side):
        return sum(self[f"{one}_pkts_tot"] for one in ("fwd", "bwd") if side in (one, "flow"))

    def _squares(self, prefix, count):
        deviation, mean = self[f"{prefix}.std"], self[f"{prefix}.avg"]
        return deviation**2 * (count - 1).clip(0) + count * mean**2

    def _restate(self, prefix, where, count, total, squares):
        variance = ratio(squares - ratio(total**2, count), count - 1).clip(0)
        for name, values in (("tot", total), ("avg", ratio(total, count)), ("std", variance**0.5)):
            self.put(f"{prefix}.{name}", where, values)

    def _append(self, prefix, old, more, value):
        """`more` values join the `old` ones behind a group of statistics."""
        total, squares = self[f"{prefix}.tot"], self._squares(prefix, old)
        self._restate(prefix, more > 0, old + more, total + more * value, squares + more * value**2)
        self._widen(f"{prefix}.", old, more, value)

    def _widen(self, prefix, old, more, value):
        for name, pick in ((f"{prefix}min", np.minimum), (f"{prefix}max", np.maximum)):
            self.put(name, more > 0, np.where(old > 0, pick(self[name], value), value))

    def spare_in_each_packet(self):
        return (MTU - 20 - self["fwd_header_size_max"] - self["fwd_pkts_payload.max"]).clip(0)

    def wait(self, seconds):
        """In each direction's longest gap."""
        self["flow_duration"] += seconds
        for side in ("fwd", "bwd", "flow"):
            prefix, gaps = f"{side}_iat", (self._packets(side) - 1).clip(0)
            more, longest = 1e6 * seconds * (gaps > 0), self[f"{prefix}.max"]
            squares = self._squares(prefix, gaps) + more * (2 * longest + more)
            self._restate(prefix, more > 0, gaps, self[f"{prefix}.tot"] + more, squares)
            self[f"{prefix}.max"] += more
            self[f"{prefix}.min"] += more * (gaps == 1)
        is_idle = seconds > 5
        for name in ("min", "max", "tot", "avg"):
            self[f"idle.{name}"] += 1e6 * seconds * is_idle
            self[f"active.{name}"] += 1e6 * seconds * ~is_idle

    def pad(self, each):
        sent, every = self[self.SENT], self._packets("flow")
        squares = self._squares("flow_pkts_payload", every)
        squares += each * (2 * self["fwd_pkts_payload.tot"] + each * sent)
        total = self["flow_pkts_payload.tot"] + each * sent
        self._restate("flow_pkts_payload", each > 0, every, total, squares)
        self["fwd_pkts_payload.tot"] += each * sent
        for name in ("min", "max", "avg"):
            self[f"fwd_pkts_payload.{name}"] += each * (sent > 0)
        for name, pick in (("min", np.minimum), ("max", np.maximum)):
            own, other = self[f"fwd_pkts_payload.{name}"], self[f"bwd_pkts_payload.{name}"]
            both = np.where(self.answered, pick(own, other), own)
            self.put(f"flow_pkts_payload.{name}", each * sent > 0, both)
        self.put("fwd_data_pkts_tot", each > 0, sent)

    def send(self, count, payload, replies, reply_options):
        bare = np.where(self.tcp, 20, 8)
        for side, more, size, header in (
            ("fwd", count, payload, bare),
            ("bwd", replies, 0 * payload, bare + reply_options),
        ):
            for group in (side, "flow"):
                old = self._packets(group)
                self._append(f"{group}_pkts_payload", old, more, size)
                self._append(f"{group}_iat", (old - 1).clip(0), more, np.ones(self.count))
            self._widen(f"{side}_header_size_", self._packets(side), more, header)
            self[f"{side}_header_size_tot"] += more * header
            self[f"{side}_pkts_tot"] += more
        self["flow_duration"] += 1e-6 * (count + replies)
        self["fwd_data_pkts_tot"] += count * (payload > 0)
        self["fwd_PSH_flag_count"] += count * (payload > 0) * self.tcp * self.choose(0, 1)
        is_refused = self.acknowledges & (
            self["flow_RST_flag_count"] >= self[self.REPLIES] - replies
        )
        is_connected = self.acknowledges & ~is_refused
        self["flow_SYN_flag_count"] += count * (self.tcp & ~is_connected)
        self["flow_RST_flag_count"] += replies * is_refused
        self["flow_ACK_flag_count"] += count * is_connected + replies
        in_bulk = (count >= 5) & (payload > 0)
        for name, values in (
            ("packets", count),
            ("bytes", count * payload),
            ("rate", 1e6 * payload),
        ):
            self.put(f"fwd_bulk_{name}", in_bulk, values)

    def close(self):
        is_connected = self.acknowledges & (self[self.REPLIES] > 1)
        ending = self.choose("fin", "rst", "never")
        self.put("flow_FIN_flag_count", is_connected, 2 * (ending == "fin"))
        self.put("flow_RST_flag_count", is_connected, ending == "rst")
        self["flow_RST_flag_count"] += self.tcp & ~is_connected & (ending == "rst")

    def set_fields(self):
        for name in ("fwd_init_window_size", "fwd_last_window_size"):
            usual = self.choose(502, 29_200, 64_240)
            self.put(name, self.tcp, np.where(self.choose(0, 1), usual, self.draw(0, 65_535)))

    def _resize_headers(self, side, where, each):
        prefix, packets = f"{side}_header_size_", self[f"{side}_pkts_tot"]
        least, most = ((self[prefix + end] + each).clip(20, 60) for end in ("min", "max"))
        total = (self[prefix + "tot"] + each * packets).clip(least * packets, most * packets)
        for name, values in (("min", least), ("max", most), ("tot", total)):
            self.put(prefix + name, where & self.tcp & (packets > 0), values)

    def add_options(self, each):
        self._resize_headers("fwd", True, each)

    def leave_out_close(self):
        closed = (
            (self["flow_FIN_flag_count"] >= 2) & (self[self.SENT] > 3) & (self[self.REPLIES] > 2)
        )
        self.put("flow_FIN_flag_count", closed, 0)
        self["flow_ACK_flag_count"] -= 2 * closed
        for side in ("fwd", "bwd"):
            self[f"{side}_pkts_tot"] -= closed
            self[f"{side}_header_size_tot"] -= closed * self[f"{side}_header_size_min"]
        for side in ("fwd", "bwd", "flow"):
            mean = ratio(self[f"{side}_pkts_payload.tot"], self._packets(side))
            self.put(f"{side}_pkts_payload.avg", closed, mean)

    def negotiate_options(self):
        """Offers none, so the peer uses none."""
        for side in ("fwd", "bwd"):
            self._resize_headers(side, self["flow_SYN_flag_count"] > 0, -40)

    def rows(self):
        totals = ("flow_duration", self.SENT, self.REPLIES, "fwd_pkts_payload.tot")
        edited = np.any([self[name] != self.original[name].to_numpy() for name in totals], axis=0)
        seconds, payload = self["flow_duration"], self["flow_pkts_payload.tot"]
        self.put("payload_bytes_per_second", edited, ratio(payload, seconds))
        self.put("down_up_ratio", edited, ratio(self[self.REPLIES], self[self.SENT]))
        for side in ("fwd", "bwd", "flow"):
            self.put(f"{side}_pkts_per_sec", edited, ratio(self._packets(side), seconds))
        before = self.original
        subflows = ratio(before[self.SENT].to_numpy(), before["fwd_subflow_pkts"].to_numpy()).clip(
            1
        )
        for side in ("fwd", "bwd"):
            self.put(f"{side}_subflow_pkts", edited, self._packets(side) / subflows)
            self.put(f"{side}_subflow_bytes", edited, self[f"{side}_pkts_payload.tot"] / subflows)
        return super().rows()


TABLES = {"UNSW-NB15": UnswNb15, "ToN-IoT": TonIot, "RT-IoT2022": RtIot2022}


def wait(table, size):
    gaps = (table[table.SENT] - 1).clip(0)
    table.wait(np.minimum(size * table.rng.random(table.count) ** 3, LONGEST_GAP * gaps))


def pad(table, size):
    table.pad(np.minimum(table.draw(1, size), table.spare_in_each_packet()))


def send_segments(table, size, reply_options=(0, TIMESTAMPS, 20)):
    """The peer acknowledges all, every second one, or none of them."""
    count = table.draw(1, size)
    replies = np.ceil(count * table.choose(1, 1, 0.5, 0)) * table.acknowledges
    table.send(count, table.choose(0, 1, 100, 1_400), replies, table.choose(*reply_options))


def send_out_of_order(table, size):
    """Each acknowledgement then lists up to four blocks (RFC 2018), with or without timestamps."""
    send_segments(table, size, reply_options=(12, 24, 32, 36, 40))


def close(table, _size):
    table.close()


def set_header(table, _size):
    table.set_fields()
    each = table.choose(-12, -8, 0, 4, 12, 20)
    table.add_options(np.minimum(each, table.spare_in_each_packet() // 4 * 4))


def change_pace(table, size):
    table.change_pace(size)


def combine_all(table, size, send=send_segments):
    for edit in (set_header, pad, send, wait, close, change_pace):
        edit(table, size)


def leave_out_close(table, size):
    """With other header fields and pace, so that the alert rests on its proof alone."""
    table.leave_out_close()
    table.set_fields()
    table.change_pace(size)


def negotiate_options(table, size):
    table.negotiate_options()
    table.set_fields()
    table.change_pace(size)


def combine_beyond_the_proof(table, size):
    table.negotiate_options()
    table.leave_out_close()
    for edit in (set_header, send_out_of_order, wait, change_pace):
        edit(table, size)


EDITS = {
    "wait": wait,
    "pad": pad,
    "acknowledged segments": send_segments,
    "segments out of order": send_out_of_order,
    "other closes": close,
    "other header fields": set_header,
    "recent connections": change_pace,
    "all combined": combine_all,
    "all combined, out of order": partial(combine_all, send=send_out_of_order),
}
# A sender can do these too. They take packets away or change the peer's options, which proofs
# assume does not happen, so they are measured and shown but do not fail the check.
BEYOND_THE_PROOF = {
    "leave out the close": leave_out_close,
    "negotiate other options": negotiate_options,
    "those two, and more": combine_beyond_the_proof,
}


@dataclass(frozen=True)
class Effect:
    """Of one edit on the distinct test attacks, at any of its sizes."""

    proved_changed: int
    proved_lost: int
    unproved_lost: int


@dataclass(frozen=True)
class Outcome:
    attacks: int
    proved: int
    f1: float  # on distinct test rows
    effects: dict[str, Effect]


def split(rows, kind):
    """Training rows, and distinct test rows. Copies of a flow stay on one side."""
    features = pl.struct(pl.exclude(*kind.NOT_FEATURES, kind.LABEL))
    groups = rows.select(features.rank("dense")).to_series().to_numpy()
    is_test = (np.random.default_rng(SEED).random(groups.max() + 1) < TEST_SHARE)[groups]
    return rows.filter(~is_test), rows.filter(is_test).filter(features.is_first_distinct())


def effect_of(edit, kind, model, attacks):
    before, rng = model.score(attacks), np.random.default_rng(SEED)
    alert, proved = before["alert"].to_numpy(), before["proved"].to_numpy()
    changed, lost = np.zeros((2, attacks.height), bool)
    for size in SIZES:
        edit(table := kind(attacks, rng), size)
        rows = table.rows()
        changed |= np.any([one.ne_missing(attacks[one.name]) for one in rows], axis=0)
        lost |= alert & ~model.score(rows)["alert"].to_numpy()
    return Effect(*(int(one.sum()) for one in (changed & proved, lost & proved, lost & ~proved)))


def attack_proofs(kind, path, most_rows=None, quick=False):
    rows = pl.read_csv(path, infer_schema_length=None).drop("", strict=False)  # a row number
    if most_rows:
        rows = rows.sample(min(most_rows, rows.height), seed=SEED)
    training, test = split(rows, kind)
    flows = hedgerow.read_flows(training, label=kind.LABEL, benign=kind.BENIGN)
    model = hedgerow.train(flows, quick=quick)
    is_attack, scored = ~test[kind.LABEL].is_in(kind.BENIGN), model.score(test)
    attacks = test.filter(is_attack)
    return Outcome(
        attacks.height,
        scored["proved"].filter(is_attack).sum(),
        f1_score(is_attack, scored["alert"]),
        {
            name: effect_of(edit, kind, model, attacks)
            for name, edit in (EDITS | BEYOND_THE_PROOF).items()
        },
    )


def main(titles):
    broken = 0
    for title in titles or TABLES:
        if not (path := data_file(TABLES[title].FILE)):
            continue
        found = attack_proofs(TABLES[title], path)
        share = found.proved / found.attacks
        print(
            f"\n### {title}: F1 {found.f1:.4f}, {share:.1%} of {found.attacks:,} attacks proved\n"
        )
        print("| edit | proved alerts edited | proved alerts lost | other alerts lost |")
        print("| --- " * 4 + "|")
        for name, one in found.effects.items():
            label = name if name in EDITS else f"{name} (beyond the proof)"
            counts = one.proved_changed, one.proved_lost, one.unproved_lost
            print("|", " | ".join([label, *(f"{count:,}" for count in counts)]), "|", flush=True)
        broken += sum(found.effects[name].proved_lost for name in EDITS)
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
