"""The numbers of a prior in words: all of them, with equal ones stated once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from bih_pymc.errors import joined
from bih_pymc.hypotheses import Array

_LABEL = re.compile(r"(?:(?<=\[)|(?<=, ))[^\[\],]+(?=[\],])")
_MOST_DIGITS = 15
"""The decimal digits that a double always holds."""
_MOST_CORRELATIONS = 5_000
"""Past so many distinct ones, the text would be some hundred pages long."""


def rounded(value: float, digits: int = 3) -> str:
    """Write some significant digits, without an exponent below a million."""
    return f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"


def inverse_gamma(df: float, scale: float) -> str:
    """Describe a scaled inverse chi-square distribution as PyMC has it."""
    return f"InverseGamma({df / 2:.3g}, {rounded(df * scale / 2)})"


def distributed(names: Sequence[str], distributions: Sequence[str]) -> str:
    """State the distribution of each parameter. Elements of a variable that share one are merged."""
    variables: dict[str, dict[str, str]] = defaultdict(dict)
    for name, distribution in zip(names, distributions, strict=True):
        variables[name.split("[")[0]][name] = distribution
    statements = []
    for variable, elements in variables.items():
        sharing = defaultdict(list)
        for name, distribution in elements.items():
            sharing[distribution].append(name)
        slices = _Slices(list(elements))
        covers = {distribution: slices.cover(members) for distribution, members in sharing.items()}
        usual = max(covers, key=lambda distribution: len(covers[distribution]))
        has_rest = len(covers[usual]) > 2
        for distribution, cover in covers.items():
            if not (has_rest and distribution == usual):
                statements.append(f"{_each(cover, len(sharing[distribution]))} ~ {distribution}")
        if has_rest:
            statements.append(f"every other {variable} ~ {usual}")
    return ", ".join(statements)


def normal(names: Sequence[str], centre: Array, factor: Array) -> str:
    """State the means, SDs and correlations of `centre + factor @ z`, with z standard normal."""
    sds = np.linalg.norm(factor, axis=1)
    linked = np.flatnonzero(factor[:, np.count_nonzero(factor, axis=0) > 1].any(axis=1))
    unit = factor[linked] / sds[linked, None]
    # Near collinearity, as of an intercept and the slope of a year, the later digits hold the prior.
    narrowest = np.linalg.svd(unit, compute_uv=False).min(initial=1.0)
    lost = -math.log10(np.clip(narrowest, 10.0**-_MOST_DIGITS, 1))
    digits = min(3 + int(lost), _MOST_DIGITS)
    distributions = []
    for mean, sd in zip(centre.tolist(), sds.tolist(), strict=True):
        # Enough digits to place the mean within its spread, and none of the rounding noise.
        placed = round(mean, digits - 1 - math.floor(math.log10(sd))) + 0.0
        distributions.append(f"Normal({placed:.{_MOST_DIGITS}g}, sd {rounded(sd, digits)})")
    text = distributed(names, distributions)
    matrix = (unit @ unit.T).round(min(3 + int(2 * lost), _MOST_DIGITS)) + 0.0
    correlations = []
    for each in _correlations([names[k] for k in linked.tolist()], matrix, _Slices(names)):
        correlations.append(each)
        if len(correlations) > _MOST_CORRELATIONS:
            return f"{text}, with the correlations that result.prior.cov implies"
    if correlations:
        text += f", jointly normal and uncorrelated but for {', '.join(correlations)}"
    return text


def _correlations(names: Sequence[str], matrix: Array, slices: "_Slices") -> Iterator[str]:
    """State each correlation that is not zero, once for all exchangeable coefficients."""
    groups = _exchangeable(matrix)
    covers = [slices.cover([names[k] for k in group]) for group in groups]
    firsts = np.array([group[0] for group in groups], dtype=np.intp)
    for k, (group, cover) in enumerate(zip(groups, covers, strict=True)):
        row = matrix[group[0]]
        if len(group) > 1 and row[group[1]]:
            pair = f"of {names[group[0]]} with {names[group[1]]}"
            whose = pair if len(group) == 2 else f"among {joined(cover)}"
            yield f"r = {row[group[1]]:.{_MOST_DIGITS}g} {whose}"
        for other in k + 1 + np.flatnonzero(row[firsts[k + 1 :]]):
            sides = _each(cover, len(group)), _each(covers[other], len(groups[other]))
            yield f"r = {row[firsts[other]]:.{_MOST_DIGITS}g} of {sides[0]} with {sides[1]}"


def _exchangeable(matrix: Array) -> list[list[int]]:
    """Gather the rows of a symmetric matrix that can trade places without changing it."""
    candidates: dict[bytes, list[list[int]]] = defaultdict(list)
    for k, row in enumerate(matrix):
        groups = candidates[np.sort(row).tobytes()]
        for group in groups:
            differs = row != matrix[group[0]]
            differs[[k, group[0]]] = False
            if not differs.any():
                group.append(k)
                break
        else:
            groups.append([k])
    return sorted(group for groups in candidates.values() for group in groups)


class _Slices:
    """The short ways to name several parameters: `mu` for all of it, and `mu[a, :]` for a row."""

    def __init__(self, names: Sequence[str]) -> None:
        self._members: dict[str, set[str]] = defaultdict(set)
        for name in names:
            for spelling in self._spellings(name):
                self._members[spelling].add(name)

    @staticmethod
    def _spellings(name: str) -> list[str]:
        variable = name.split("[")[0]
        rows = (f"{name[: label.start()]}:{name[label.end() :]}" for label in _LABEL.finditer(name))
        # In `beta[:]`, the colon would seem to stand for the terms of a factor too.
        return [variable, *(x for x in rows if x != f"{variable}[:]")]

    def cover(self, names: Sequence[str]) -> list[str]:
        """Name just some parameters, by the slices that they fill and else one by one."""
        left, found = set(names), []
        for name in names:
            if name in left:
                slices = ((x, self._members[x]) for x in self._spellings(name))
                fitting = (pair for pair in slices if len(pair[1]) > 1 and pair[1] <= left)
                spelling, members = max(fitting, key=lambda x: len(x[1]), default=(name, {name}))
                found.append(spelling)
                left -= members
        return found


def _each(cover: Sequence[str], count: int) -> str:
    if count == 1:
        return cover[0]
    return f"each {cover[0]}" if len(cover) == 1 else f"each of {joined(cover)}"
