"""Reduce constraints to their essentials, and refuse those that cannot hold together.

1. Drop the equalities on shares that follow from their adding up to one.
2. Solve each linear equality for one parameter, and substitute that everywhere else.
3. In each alternative, split `abs`, `min` and `max` into linear cases.
4. Keep the cases that can hold within the model's bounds, without their redundant rows.
5. Drop the regions that lie inside another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bih_pymc.errors import HypothesisError, listed
from bih_pymc.hypotheses.expansion import Alternatives, Constraint, linear_cases
from bih_pymc.hypotheses.expressions import TIE_ROUNDING, Expression, eliminate, parameters_of
from bih_pymc.hypotheses.hypothesis import Hypothesis, Region, outermost
from bih_pymc.hypotheses.names import Parameters
from bih_pymc.hypotheses.passage import Passage
from bih_pymc.hypotheses.polyhedra import conflict, irredundant, linked
from bih_pymc.hypotheses.support import as_fraction, bound_rows, total_rows, totals_of, unchained

_MOST_NAMED = 12
"""The constraints that a message spells out, which fill about two lines."""


@dataclass(frozen=True)
class Reduction:
    """Reduces the constraints of one hypothesis."""

    source: Passage
    parameters: Parameters

    def hypothesis(self, text: str, alternatives: Alternatives) -> Hypothesis:
        """Eliminate the equalities, then keep the feasible regions and the rows that matter."""
        # `=` never stands inside `or`, so every alternative has the same equalities.
        ties = [constraint for constraint in alternatives[0] if constraint.relation == "="]
        needed = self._beyond_totals(ties)
        equalities, solved = self._eliminate([tie for tie in needed if not tie.slack.calls])
        nonlinear: dict[Expression, None] = {}
        for tie in (tie for tie in needed if tie.slack.calls):
            slack = tie.slack.substitute(solved)
            if slack.is_constant and slack.constant != 0:
                raise self._impossible([tie], ties)
            if not slack.is_constant and -slack not in nonlinear:
                nonlinear[slack] = None
        regions, conflicts = [], []
        for alternative in alternatives:
            for case in linear_cases([c for c in alternative if c.relation != "="]):
                outcome = self._region(case, solved)
                if isinstance(outcome, Region):
                    regions.append(outcome)
                else:
                    conflicts += outcome
        if not regions:
            raise self._impossible(conflicts, ties)
        name = self.source.name
        return Hypothesis(name, text, outermost(regions), tuple(equalities), tuple(nonlinear))

    def _beyond_totals(self, ties: list[Constraint]) -> list[Constraint]:
        """Drop the equalities on shares that follow from the others, since shares add up to one."""
        shares = {position for simplex in self.parameters.simplexes for position in simplex}
        places = [k for k, tie in enumerate(ties) if frozenset() < tie.slack.parameters <= shares]
        ties, rows = list(ties), {}
        for k, slack in zip(places, unchained([ties[k].slack for k in places]), strict=True):
            ties[k] = replace(ties[k], slack=slack)
            if fraction := as_fraction(slack):
                rows[k] = fraction[0]
        totals = totals_of(self.parameters, set(parameters_of(rows.values())))
        if not totals and not any(ties[k].slack.calls for k in rows):
            return ties
        order = sorted(rows, key=lambda k: bool(ties[k].slack.calls))
        _, remainders = eliminate([*totals, *(rows[k] for k in order)])
        redundant = {order[j - len(totals)]: remainder for j, remainder in remainders.items()}
        for k, remainder in redundant.items():
            if abs(remainder) > TIE_ROUNDING * sum(abs(weight) for _, weight in rows[k].terms):
                raise self._off_total(ties, totals) or self._impossible([ties[k]], ties)
        return [tie for k, tie in enumerate(ties) if k not in redundant]

    def _off_total(
        self, ties: list[Constraint], totals: list[Expression]
    ) -> HypothesisError | None:
        """Return the error for proportions that do not add up to one, if that is the conflict."""
        _, solved = self._eliminate([tie for tie in ties if not tie.slack.calls])
        for total in totals:
            excess = total.substitute(solved)
            if excess.is_constant and abs(excess.constant) > TIE_ROUNDING:
                named = [tie for tie in ties if tie.slack.parameters & total.parameters]
                message = (
                    f"is impossible: its proportions add up to {1 + excess.constant:.10g}, but "
                    "they must add up to 1. If they are rounded, write fractions such as 1/3, or "
                    "leave one of them out."
                )
                return self.source.error(message, named[0].start, named[-1].end)
        return None

    def _eliminate(self, ties: list[Constraint]) -> tuple[list[Expression], dict[int, Expression]]:
        """Return the independent equalities as written, and the parameters that they solve for."""
        solved, remainders = eliminate(tie.slack for tie in ties)
        for k, remainder in remainders.items():
            if remainder:
                raise self._impossible([ties[k]], ties[:k])
        return [tie.slack for k, tie in enumerate(ties) if k not in remainders], solved

    def _region(
        self, constraints: list[Constraint], solved: dict[int, Expression]
    ) -> Region | list[Constraint]:
        """Return the region of some inequalities, or those among them that conflict."""
        origin = {constraint.slack.substitute(solved): constraint for constraint in constraints}
        linear = [slack for slack in origin if not slack.calls]
        named = {*parameters_of(linear), *solved, *parameters_of(solved.values())}
        support = self._open(bound_rows(self.parameters, named), solved)
        totals = self._open(total_rows(self.parameters, named), solved)
        if clash := conflict([*linear, *support, *totals]):
            return [origin[slack] for slack in clash if slack in origin]
        nonlinear = tuple(slack for slack in origin if slack.calls)
        return Region(tuple(irredundant(linear, support)), nonlinear)

    def _open(self, rows: list[Expression], solved: dict[int, Expression]) -> list[Expression]:
        """Return the support's rows under the equalities, but for the edges that those lie on."""
        moved = ((row.parameters <= self.parameters.edged, row.substitute(solved)) for row in rows)
        return [row for is_edge, row in moved if not (is_edge and row == Expression())]

    def _impossible(self, clash: list[Constraint], ties: Sequence[Constraint]) -> HypothesisError:
        """Name the constraints that conflict, with the equalities that link them."""
        involved = [*clash, *ties]
        blocks = linked(constraint.slack.parameters for constraint in involved)
        named = [involved[k] for block in blocks if block[0] < len(clash) for k in block]
        named = sorted(named or ties, key=lambda constraint: constraint.start)
        names = self.parameters.short_names
        words = [f"{c.left.spell(names)} {c.relation} {c.right.spell(names)}" for c in named]
        words = list(dict.fromkeys(words))
        used = parameters_of(c.slack for c in named)
        bounds = self.parameters.bounds
        limits = dict.fromkeys(bounds[position] for position in used if position in bounds)
        since = "".join(f", for values between {low:g} and {high:g}" for low, high in limits)
        since += " that add up to 1" if total_rows(self.parameters, set(used)) else ""
        verdict = "cannot all hold" if len(words) > 1 else "cannot hold"
        message = f"is impossible: {listed(words, _MOST_NAMED)} {verdict}{since}."
        return self.source.error(message, named[0].start, max(c.end for c in named))
