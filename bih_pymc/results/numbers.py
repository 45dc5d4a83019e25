"""Numbers written from their logarithms, with no more digits than their error supports."""

import math

from bih_pymc.probability.estimate import Bound, Estimate
from bih_pymc.results.findings import Share

EXACT = 1e-4
"""A relative error below this does not show in four digits."""
_SIGNS = {Bound.BELOW: "< ", Bound.NONE: "", Bound.ABOVE: "> "}


def from_log(log_value: float, digits: int = 4, bound: Bound = Bound.NONE) -> str:
    """Write a number of any size. A bound is rounded outwards, so that it stays true."""
    power = math.floor(log_value / math.log(10))
    scaled = math.exp(log_value - (power - digits + 1) * math.log(10))
    whole = {Bound.BELOW: math.ceil, Bound.ABOVE: math.floor}.get(bound, round)(round(scaled, 6))
    if whole >= 10**digits:
        whole, power = whole // 10, power + 1
    if -4 < power < 6:
        return f"{whole * 10.0 ** (power - digits + 1):.{max(digits - 1 - power, 0)}f}"
    return f"{whole / 10 ** (digits - 1):.{digits - 1}f}e{power}"


def value(estimate: Estimate | None, most: int = 4) -> str:
    """Write an estimate up to its first uncertain digit, and nothing for None."""
    if estimate is None:
        return ""
    if estimate.bound:
        return _SIGNS[estimate.bound] + from_log(estimate.log_value, 2, estimate.bound)
    if not estimate.log_value and not estimate.mcse:
        return "1"
    leading = estimate.log_value / math.log(10) % 1
    digits = 1 - math.floor(math.log10(max(estimate.mcse, 1e-9)) + leading)
    return from_log(estimate.log_value, min(max(digits, 2), most))


def error(estimate: Estimate | None) -> str:
    """Write a standard error as a percentage, and nothing where it does not show."""
    if estimate is None or estimate.bound or estimate.mcse < EXACT:
        return ""
    return f"{100 * estimate.mcse:.{1 if estimate.mcse < 0.0095 else 2}g}%".replace("e+02", "00")


def with_error(estimate: Estimate | None) -> str:
    """Write an estimate and its error."""
    return f"{value(estimate)} ±{error(estimate)}" if error(estimate) else value(estimate)


def probability(share: Share | None) -> str:
    """Write a posterior probability, never as 0 or 1."""
    if share is None:
        return ""
    if share.high - share.low > 1e-3:
        low, high = math.floor(share.low * 1e3) / 1e3, math.ceil(share.high * 1e3) / 1e3
        return f"{low:.3f} to {high:.3f}"
    if not 0.0005 < share.value < 0.9995:
        return "< 0.001" if share.value < 0.5 else "> 0.999"
    return f"{share.value:.3f}"
