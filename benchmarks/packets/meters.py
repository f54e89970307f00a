"""Three flow meters that we did not write, each from a capture file to a CSV file.

Their timeouts are long, so that a conversation stays one flow. None opens an interface or a port.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.packets.conversations import SENDER_NETWORKS

_TIMEOUT = 3_600  # seconds, and the most that nfpcapd takes
_PATH = f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin"  # where Debian puts argus
_ARGUS_SETTINGS = f"""ARGUS_FLOW_TYPE="Bidirectional"
ARGUS_FLOW_KEY="CLASSIC_5_TUPLE"
ARGUS_FLOW_STATUS_INTERVAL={_TIMEOUT}
ARGUS_TCP_TIMEOUT={_TIMEOUT}
ARGUS_IP_TIMEOUT={_TIMEOUT}
ARGUS_GENERATE_APPBYTE_METRIC=yes
ARGUS_GENERATE_JITTER_DATA=yes
ARGUS_GENERATE_PACKET_SIZE=yes
ARGUS_GENERATE_TCP_PERF_METRIC=yes
"""
_ARGUS_FIELDS = """stime saddr sport daddr dport proto state dir flgs dur pkts spkts dpkts bytes
sbytes dbytes appbytes sappbytes dappbytes smeansz dmeansz smaxsz dmaxsz sminsz dminsz rate srate
drate load sload dload sintpkt dintpkt sjit djit stos dtos sttl dttl swin dwin stcpb dtcpb synack
ackdat tcprtt sloss dloss mean sum min max stddev"""
# NFStream forks and pins its host to a core, so it has a process of its own.
_NFSTREAM = f"""
import sys
from nfstream import NFStreamer
NFStreamer(
    sys.argv[1], statistical_analysis=True, decode_tunnels=False, n_meters=1,
    idle_timeout={_TIMEOUT}, active_timeout={_TIMEOUT},
).to_pandas().to_csv(sys.argv[2], index=False)
"""


def _run(program, *arguments):
    command = [shutil.which(program, path=_PATH), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"{program} failed: {done.stderr}")
    return done.stdout


def _nfstream(capture, table):
    _run(sys.executable, "-c", _NFSTREAM, capture, table)


def _argus(capture, table):
    settings, records = table.with_suffix(".conf"), table.with_suffix(".records")
    settings.write_text(_ARGUS_SETTINGS)
    _run("argus", "-X", "-F", settings, "-P", 0, "-r", capture, "-w", records)
    fields = _ARGUS_FIELDS.split()
    table.write_text(_run("ra", "-X", "-r", records, "-n", "-u", "-c", ",", "-L0", "-s", *fields))


def _nfdump(capture, table):
    one_way, ordered = table.with_suffix(".one-way"), table.with_suffix(".ordered")
    one_way.mkdir()
    ordered.mkdir()
    timeouts = f"{_TIMEOUT},{_TIMEOUT}"
    _run("nfpcapd", "-r", capture, "-w", one_way, "-e", timeouts, "-s", 65_535, "-t", 86_400)
    # When it joins the two directions, nfdump takes the record that it reads first for the source.
    senders = " or ".join(f"src net {network}" for network in SENDER_NETWORKS.values())
    _run("nfdump", "-R", one_way, "-w", ordered / "nfcapd.1", senders)
    _run("nfdump", "-R", one_way, "-w", ordered / "nfcapd.2", f"not ({senders})")
    table.write_text(_run("nfdump", "-R", ordered, "-b", "-o", "csv").partition("Summary")[0])


class Meter(NamedTuple):
    profile: str
    source: str  # the column of the sender's address
    run: Callable
    programs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    def missing(self):
        absent = [name for name in self.programs if not shutil.which(name, path=_PATH)]
        return absent + [name for name in self.modules if not find_spec(name)]

    def table_of(self, capture):
        self.run(capture, table := capture.with_name(f"{capture.stem}-{self.profile}.csv"))
        return table


METERS = {
    "NFStream": Meter("nfstream", "src_ip", _nfstream, modules=("nfstream",)),
    "Argus": Meter("argus", "SrcAddr", _argus, programs=("argus", "ra")),
    "nfdump": Meter("nfdump", "sa", _nfdump, programs=("nfpcapd", "nfdump")),
}
