"""Numbers as people read them."""

import math

MINUTE, HOUR, DAY = 60, 3_600, 86_400  # in seconds
WINDOW_NAMES = {MINUTE: "a minute", HOUR: "an hour", DAY: "a day"}
_SINGULAR = {"bytes": "byte", "packets": "packet", "seconds": "second"}


def number(value: float) -> str:
    """Three significant figures, but whole numbers in full."""
    size = abs(value)
    if size == 0 or not math.isfinite(size) or not 1e-6 <= size < 1e12:
        return f"{value + 0.0:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(size)))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def quantity(value: float, unit: str) -> str:
    return f"{number(value)} {_SINGULAR.get(unit, unit) if value == 1 else unit}".strip()


def percent(share: float) -> str:
    """A share that is not exactly 0 or 1 is never rounded to either."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}".replace(".0%", "%")


def rate(share: float) -> str:
    """As `percent`, but a share below 1% keeps two significant figures."""
    return f"{roughly(100 * share)}%" if 0 < share < 0.01 else percent(share)


def roughly(value: float) -> str:
    """Two significant figures, for an estimate."""
    return number(float(f"{value:.2g}"))


def span(seconds: float) -> str:
    """Such as "90 seconds", "12 minutes" or "3.5 days"."""
    units = (("days", DAY), ("hours", HOUR), ("minutes", MINUTE))
    unit, size = next((one for one in units if seconds >= 2 * one[1]), ("seconds", 1))
    return quantity(round(seconds / size, 1 if size > 60 else 0), unit)
