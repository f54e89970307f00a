"""Names for columns that have no header: those of published layouts, or the user's own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hedgerow.core.errors import InputError, listed
from hedgerow.core.options import option
from hedgerow.readers.streams import MAX_LINE_BYTES

Names = str | os.PathLike[str] | Sequence[str]

_KDD = """duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate
dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate label difficulty"""
_UNSW = """srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service
sload dload spkts dpkts swin dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len sjit djit
stime ltime sintpkt dintpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd
is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm
ct_dst_sport_ltm ct_dst_src_ltm attack_cat label"""
_NUMBER, _ADDRESS = r"[\d.,e+-]+", r"\d+(\.\d+){3}"

# The names, and the shape of a whole row with its cells joined by bars. KDD Cup 1999 has no
# difficulty, and its test files no label.
_LAYOUTS = (
    (_KDD, rf"\d+\|(tcp|udp|icmp)\|\w+\|[a-z]\w+(\|{_NUMBER}){{37}}(\|[a-z][\w.-]*(\|\d+)?)?"),
    (
        _UNSW,
        rf"({_ADDRESS}\|[^|]*\|){{2}}[\w/.+-]+\|[a-z]+(\|{_NUMBER}){{7}}\|[a-z-][^|]*"
        r"(\|[^|]*){34}\|[01]",
    ),
)


def published_names(row: Sequence[str]) -> list[str]:
    """The names of the layout that this row of data has, if it is a known one."""
    joined = "|".join(cell.strip() for cell in row).rstrip("|")
    for names, shape in _LAYOUTS:
        if re.fullmatch(shape, joined, re.IGNORECASE):
            return names.split()[: joined.count("|") + 1]
    return []


def given_names(names: Names) -> tuple[str, ...]:
    """From a list, from text with commas between them, or from a file with commas or lines."""
    if not isinstance(names, str | os.PathLike):
        return tuple(map(str, names))
    text = os.fspath(names)
    if "," not in text or os.path.isfile(text):  # noqa: PTH113 (a long list is no path)
        try:
            with Path(text).open(encoding="utf-8-sig", errors="replace") as stream:
                text = stream.read(MAX_LINE_BYTES)
        except OSError:
            raise InputError(
                f"{option('names')} takes names between commas, or a file of them, "
                f"and {listed([text])} is neither."
            ) from None
    found = tuple(name.strip(' \t\r"') for name in re.split(r",\s*\n|[,\n]", text.strip()))
    if len(found) < 2 or not all(found):
        raise InputError(f"{option('names')} needs a name for every column, and at least two.")
    return found
