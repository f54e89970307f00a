"""The nftables rules that would cut a device off. They are shown, and never applied."""

import ipaddress
from contextlib import suppress

from hedgerow.gateway.entries import Entry
from hedgerow.gateway.rules import HARDWARE_ADDRESS

UNDO = "nft delete table inet hedgerow"


def isolating_rules(entry: Entry) -> str | None:
    """A file for `nft -f`. It is pasted into a root shell, so only parsed addresses enter it."""
    matches = []
    if HARDWARE_ADDRESS.fullmatch(entry.device_id):
        # The address may have been leased to another device since.
        matches = [f"ether saddr {entry.device_id}"]
    else:
        with suppress(ValueError):
            address = ipaddress.ip_address(entry.address.partition("%")[0])
            family = "ip" if address.version == 4 else "ip6"
            matches = [f"{family} {end} {address}" for end in ("saddr", "daddr")]
    if not matches:
        return None
    rules = "".join(f"    {match} drop\n" for match in matches)
    hook = "    type filter hook prerouting priority -10;\n"
    return f"table inet hedgerow {{\n  chain isolate {{\n{hook}{rules}  }}\n}}"
