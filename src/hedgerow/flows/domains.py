"""The registered domain of a name. A device's addresses rotate; its domains hardly do."""

from functools import cache

import polars as pl
from publicsuffixlist import PublicSuffixList

# Names that never leave the premises, and reverse look-ups.
_LOCAL = r"^[^.]*$|\.(local|lan|home|internal|localdomain|arpa)$"


@cache
def _suffixes() -> PublicSuffixList:
    """With the private section, so that each tenant of a shared host has a domain of its own."""
    return PublicSuffixList(only_icann=False)


def registered_domains(names: pl.Series) -> pl.Series:
    """Null for a name that is null or local."""
    distinct = names.drop_nulls().unique()
    if (distinct := distinct.filter(~distinct.str.contains(_LOCAL))).is_empty():
        return names.clear(len(names))
    domains = [_suffixes().privatesuffix(name) or name for name in distinct.to_list()]
    return names.replace_strict(distinct, pl.Series(domains), default=None)
