"""Rewrite conversations, meter them before and after, and hold each pair against the model."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

import hedgerow
from benchmarks.packets.allowed import escapes
from benchmarks.packets.conversations import conversation_number, write_capture
from hedgerow.threat.binding import bind_policies


@dataclass(frozen=True)
class Comparison:
    """One rewrite, as one meter saw it."""

    rewritten: int  # conversations that it changed
    before: pl.DataFrame  # the features of those that could be paired
    after: pl.DataFrame
    escaped: dict[str, np.ndarray]  # for each thing checked, the pairs that the model forbids

    @property
    def moved(self):
        return [one.name for one in self.before if one.ne_missing(self.after[one.name]).any()]

    @property
    def violations(self):
        return {name: int(rows.sum()) for name, rows in self.escaped.items() if rows.any()}


class RewrittenCapture:
    """Two files: the conversations as they came, and every one that a rewrite changed."""

    def __init__(self, conversations, rewrites, folder, seed=0):
        rng, changed = np.random.default_rng(seed), []
        self.places = {rewrite: [] for rewrite in rewrites}  # in the first file and in the second
        for rewrite, places in self.places.items():
            for number, conversation in enumerate(conversations):
                if (new := rewrite.apply(conversation, rng)) != conversation:
                    places.append((number, len(changed)))
                    changed.append(new)
        self.before = write_capture(folder / "before.pcap", conversations)
        self.after = write_capture(folder / "after.pcap", changed)

    def meter(self, meter):
        return meter.table_of(self.before), meter.table_of(self.after)

    def compare(self, meter, tables):
        """A comparison for each rewrite, given what `meter` returned."""
        flows = hedgerow.read_flows(tables, profile=meter.profile)
        # The two are read as one table, so that a column has one type in both.
        table, first_rows = flows.to_frame(), len(hedgerow.read_flows(tables[0]))
        sources, features = table[meter.source], table.select(list(flows.features))
        before, after = features[:first_rows], features[first_rows:]
        old_rows, new_rows = _rows(sources[:first_rows]), _rows(sources[first_rows:])
        bound = bind_policies(flows.profile.policies, before, flows.features, flows.profile)
        policies, found = {policy.name: policy for policy in bound}, {}
        for rewrite, places in self.places.items():
            pairs = [
                (old_rows[a], new_rows[b]) for a, b in places if a in old_rows and b in new_rows
            ]
            old, new = before[[a for a, _ in pairs]], after[[b for _, b in pairs]]
            escaped = escapes(policies[rewrite.policy], old, new) if pairs else {}
            found[rewrite.name] = Comparison(len(places), old, new, escaped)
        return found


def _rows(sources):
    """The row of each conversation that the meter kept as one flow, with its sender as source."""
    numbers = [conversation_number(address) for address in sources]
    counts = Counter(numbers)
    return {n: row for row, n in enumerate(numbers) if n is not None and counts[n] == 1}
