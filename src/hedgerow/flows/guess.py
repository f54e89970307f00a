"""What a column that no profile describes is for, judged by its name and its values."""

import re

import polars as pl

from hedgerow.flows.private_text import is_private
from hedgerow.flows.values import Kind, share_of_numbers
from hedgerow.readers.names import UNNAMED, spaced_key

MAX_CATEGORIES = 256
ZERO = r"^0([.,]0*)?$"

_LABEL = re.compile(
    r"(.*_)?(labels?|attacks?|attack_(cat|category|type|name|class|id)|malicious|anomaly|anomalous"
    r"|intrusion|verdict|ground_truth|benign|abnormal)(_.*)?|\w*label|class|target|outcome|truth"
)
_CLASS = re.compile(
    r"(sub_?)?(cat|category|class|type)(_?\d)?|y|kind|family|traffic(_type|_class|_category)?|threat(_.*)?"
    r"|malware(_.*)?|scenario|tactic|technique|(multi|binary)_?class"
)
# What another detector said, or a count, is named after the label without being it.
_NOT_THE_TRUTH = re.compile(
    r"(.*_)?(alerts?|alerted|alarms?|pred|predicted|prediction|score|detected|flagged|guess|model"
    r"|ids|snort|suricata|ossec|count|rate|prob|probability|suspected|flow_label|mpls)(_.*)?"
)
_SURELY_LABEL = re.compile(r"(.*_)?labels?|class|attack(_(cat|category|type|name|class))?")
_SIDE = "(src|dst|dest|orig|resp|client|server|local|remote|s|d)"
_IDENTIFIER = re.compile(
    rf"(.*_)?(id|uid|uuid|guid|ip|ipv[46](_src|_dst)?|addr|address|mac|oui|port|host|hostname)"
    rf"(_\d)?|(.*_)?{_SIDE}_?(ip|port|addr|mac|host)|(ip|eth)_(src|dst)|src|dst|dsport|[sd]a|[sd]pt?"
    r"|(orig|resp)_[ph]|prt_(src|dst)|(flow|session)_(number|no|nr)"
    rf"|device(_name)?|sensor|node|machine|computer|gateway|farm|site|index|idx|row|no|seq|record|{UNNAMED}(_\d+)?"
)
# A total for each address or port. Bot-IoT writes `Tn` for "total number", and `P` for "per".
_COUNTS = re.compile(
    r"^(is|has|n|ct|tn|num)_|(^|_)(same|count|unique|distinct|per)(_|$)|._p_(?!\d)"
)
_TOTALS = {"tot", "sum", "mean", "avg", "max", "min", "std", "rate", "ratio", "entropy", "by"}
_TOTALS |= {"bytes", "pkts", "flows", "conns", "connections", "sessions"}
_PLACES = {"port", "sport", "dport", "dsport"}
_PLACES |= {"ip", "ipv4", "ipv6", "addr", "address", "mac", "host"}
_SERIALS = {"stream", "seq", "sequence", "seqno", "seqnum", "nxtseq", "checksum", "chksum", "id"}
_SERIALS |= {"octet", "oct", "subnet", "idx", "index"}
_NUMBERED = {"num", "number", "no", "nr", "raw"}
_ACKS = {"ack", "acknowledgment", "acknowledgement"}
_QUALIFYING = """src dst scr des dest orig resp client server local remote sender receiver from to
s d tcp udp icmp sctp l3 l4 eth arp http http2 rtp mbtcp trans flow session conn frame le be rel
relative next first second third fourth last part int integer value fwd bwd init initial base
prefix encoded a b c nat of net numeric decimal long ack listen"""
_QUALIFIERS = {*_QUALIFYING.split(), *_NUMBERED}
# Names of networks, clients and people, wherever in the column's name they stand.
_PRIVATE_NAME = re.compile(
    r"(^|_)([be]?ssids?|(client|device|user|session|sensor|node|msg|trans)_?(ids?|identifier)|sni"
    r"|imei|imsi|serial|realm|workgroup|community|e?mail|owner|account|hostnames?|cookie|token"
    r"|(wifi|wlan|network|net|ap)_name|netbios|network_id|hosts|macs|peers|\w*topics?)\d*(_|$)"
    r"|(^|_)(wifi|wlan|network|ap|client|access_point)$"
)
_DEVICE = re.compile(
    r"(ipv[46]_)?(src|orig|client|s)_?(ip|addr|address|host|mac)|(ip_)?src|sa|device(_id|_name)?"
)
_TIME = re.compile(
    r"(.*_)?(timestamp|datetime|date|epoch|ts)(_.*)?|time|frame_time|[sl]time|when"
    r"|(.*_)?(start|end|first|last)_?(time|seen|switched|milliseconds)(_.*)?|start|end|.*_at"
)
_FREE_TEXT = re.compile(
    r"(.*_)?(ur[il]|query|agent|subject|issuer|domain|message|msg|comments?|notes?|description"
    r"|referr?er|data|info|payload|topic|path|file|filename|name|user|username|password|remarks?"
    r"|paths|files|topics|dir_name|directory|folder|share|cwd|cmd|cmdline|command_line)"
)
_ADDRESS = (
    r"^(\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|[0-9a-fA-F]{0,4}(:[0-9a-fA-F]{0,4}){3,7}|[0-9a-fA-F:]*::.*"
    r"|([0-9a-fA-F]{2}-){5}[0-9a-fA-F]{2}|([\w-]+\.)+[a-zA-Z]{2,}|\S+@\S+)$"
)
_DATE = r"^(\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3})[-/. ]\d{2,4}|\d{1,2}:\d{2}|[A-Za-z]{3} \d{1,2},)"
_IPV4 = r"^((25[0-5]|2[0-4]\d|1?\d?\d)(\.|$)){4}$"
_MEASURE = r"^[-+]?[$€£]?\d[\d.,]*\s?(%|[a-zA-Zµ/]{1,7})?$"


def named_like_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(spaced_key(name)))


def surely_named_label(name: str) -> bool:
    return bool(_SURELY_LABEL.fullmatch(spaced_key(name))) and not named_like_opinion(name)


def named_like_opinion(name: str) -> bool:
    return bool(_NOT_THE_TRUTH.fullmatch(spaced_key(name)))


def named_after_label(name: str) -> bool:
    """Such as NSL-KDD's count of the classifiers that got a row right."""
    return "difficulty" in spaced_key(name).split("_")


def named_like_class(name: str) -> bool:
    return bool(_CLASS.fullmatch(spaced_key(name)))


def _mostly(text: pl.Series, pattern: str) -> bool:
    return 2 * text.str.contains(pattern).sum() > len(text)


def _words(text: pl.Series) -> pl.Series:
    """Without the zeros that some exporters write where a text field is absent."""
    return text.filter(~text.str.contains(ZERO))


def guess_kind(text: pl.Series) -> Kind:
    """`text` holds present cells. Mostly numbers is a number, so a stray word is an error later."""
    if text.is_empty():
        return "number"
    distinct = text.unique()
    words = _words(text)
    if 3 <= len(words) < len(text) and not share_of_numbers(words.unique()):
        return "category"
    if _mostly(distinct, _IPV4):  # which could pass for a number with grouped thousands
        return "category"
    if max(share_of_numbers(distinct), share_of_numbers(text[:200])) >= 0.5:
        return "number"
    return "number" if len(distinct) > 20 and _mostly(distinct, _MEASURE) else "category"


def _counts_rows(numbers: pl.Series) -> bool:
    whole = len(numbers) >= 20 and (numbers == numbers.round()).all()
    return whole and (numbers.diff() == 1).sum() >= 0.9 * len(numbers)


def _is_epoch(numbers: pl.Series) -> bool:
    return any(numbers.is_between(0.9e9 * unit, 2.1e9 * unit).all() for unit in (1, 1e3, 1e6, 1e9))


def _named_like_identifier(key: str, text: pl.Series, kind: Kind) -> bool:
    """Ports, parts of addresses, and stream and sequence numbers, in any order of the words."""
    parts = re.sub(r"(src|dst)(?=ip|port|addr)", r"\1_", key).split("_")
    words = {word if word in _PLACES | _QUALIFIERS else word.rstrip("0123456789") for word in parts}
    words -= {""}
    if kind == "number":
        is_address_byte = (
            "bytes" in words
            and words & {"ip", "addr"}
            and (key[-1].isdigit() or bool(words & {"first", "last"}))
        )
        if is_address_byte:
            return words <= {"bytes"} | _PLACES | _QUALIFIERS
        is_port_number = re.fullmatch(r"num_(((src|dst)_)?port|seq)", key)
        if (_COUNTS.search(key) and not is_port_number) or (words & _TOTALS and words & _PLACES):
            return "id" in words and not _COUNTS.search(key)
    if _IDENTIFIER.fullmatch(key) or (kind == "category" and _PRIVATE_NAME.search(key)):
        return True
    if key.endswith(("msgid", "clientid")):
        return True
    if words & _ACKS and words <= _QUALIFIERS | _ACKS:
        # The flag and the count of such packets go by the same word.
        return bool(words & {"tcp", "raw"} or words & _NUMBERED) and _has_large(text)
    if words & {"frame", "pkts", "row", "record"} and words & _NUMBERED:
        return key in ("frame_number", "frame_no", "pkts_no", "row_number", "record_number")
    # `ip` and `ipv6` alone also begin the names of header fields, and of flags for the protocol.
    named = words & (_PLACES - {"ipv4", "ipv6"} | _SERIALS)
    is_layer = named == {"ip"} and words & {"tcp", "udp", "icmp", "value", "frame"}
    # A packet has a sequence number, but the packets of a stream are a count.
    if named & {"seq", "sequence", "id", "idx", "index"}:
        words -= {"pkts"}
    return bool(named) and not is_layer and words <= _PLACES | _SERIALS | _QUALIFIERS


def _has_large(text: pl.Series) -> bool:
    return bool((text.cast(pl.Float64, strict=False) > 255).any())


def why_payload(name: str, text: pl.Series) -> str | None:
    """Bytes in hexadecimal, some of which pass for numbers."""
    key, distinct = spaced_key(name), text.unique()
    is_hex = distinct.str.contains(r"(?i)^[0-9a-f]{8,}$") & ~distinct.str.contains(
        r"(?i)^\d+e?\d*$"
    )
    if _FREE_TEXT.fullmatch(key):
        is_hex |= distinct.str.contains(r"^\d{17,}$")
    is_named = key in ("mqtt_msg", "tcp_payload", "udp_payload", "tcp_options", "data_data")
    enough = 1 if _FREE_TEXT.fullmatch(key) else 3
    return "it holds payloads, or other bytes" if is_named or is_hex.sum() >= enough else None


def why_identifier(name: str, text: pl.Series, kind: Kind) -> str | None:
    """The reason that this column says who or when, if it does."""
    key = spaced_key(name)
    if _TIME.fullmatch(key):
        return "its name says that it is a time"
    if _named_like_identifier(key, text, kind):
        return "its name says that it is an identifier"
    if text.is_empty():
        return None
    words = _words(text)
    if kind == "category" and (_mostly(words, _ADDRESS) or is_private(words.unique()).any()):
        return "it holds addresses, host names or paths"
    if kind == "category":
        return "it holds dates or times" if _mostly(words, _DATE) else None
    numbers = text.cast(pl.Float64, strict=False).drop_nulls()
    if _counts_rows(numbers):
        return "it counts the rows"
    return "it holds Unix times" if len(numbers) > 1 and _is_epoch(numbers) else None


def why_free_text(name: str, text: pl.Series) -> str | None:
    text = _words(text)
    distinct = text.n_unique()
    if _FREE_TEXT.fullmatch(spaced_key(name)) and not re.search("proto|service|app", name, re.I):
        return "its name says that it is free text"
    if distinct > MAX_CATEGORIES or (distinct > 20 and 2 * distinct > len(text)):
        return f"free text: {distinct:,} different values in a sample of {len(text):,}"
    if text.str.contains(r"://|\w=\S").any():
        return "free text: it holds links or form data"
    return "free text: long values" if _mostly(text, "^.{41}") else None


def guess_device(identifiers: list[str]) -> str | None:
    """The identifier that names the sender."""
    return next((name for name in identifiers if _DEVICE.fullmatch(spaced_key(name))), None)
