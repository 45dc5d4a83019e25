"""What a model tells the language of its formula: its terms, marginal means, slopes and mean outcomes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from bih_pymc.errors import joined
from bih_pymc.hypotheses.expressions import Expression
from bih_pymc.hypotheses.names import Axis, Operand

type Setting = Mapping[str, float]
"""The value of some numeric columns, and for some factors the place of a level."""


EXPECTED = "expected"
_ONE_FORMULA = "uses {}, which needs a model of one formula. A path model has direct(), indirect() and total()."


class TermError(Exception):
    """A model has no such quantity. The argument goes on a sentence that starts with the hypothesis's name."""


class Terms:
    """The terms of one formula, as combinations of a model's parameters. Here a model has none."""

    factors: Mapping[str, Axis] = MappingProxyType({})
    outcomes: str | None = None
    """The name of the factor whose levels are several outcomes or categories. They are never averaged."""
    has_risks = False
    """Whether the mean outcome is a probability."""

    @property
    def effects(self) -> Sequence[tuple[str, ...]]:
        """The factors and the numeric predictors of each main effect and interaction, the lowest first."""
        return ()

    @property
    def columns(self) -> Collection[str]:
        """The numeric columns that a `Setting` can hold."""
        return ()

    @property
    def comparable(self) -> Sequence[Sequence[Setting]]:
        """The sets of groups whose mean outcomes go beside a contrast; none under an identity link."""
        return ()

    def marginal_means(self, settings: Sequence[Setting]) -> list[Expression]:
        """Return the linear predictor at settings of the same columns, with equal weight on other factors."""
        raise TermError(_ONE_FORMULA.format("a marginal mean"))

    def contrasts(self, parts: Sequence[str], all_pairs: bool = False) -> Operand:
        """Return the contrasts of one of the `effects`, between neighbouring levels or between all."""
        raise TermError(_ONE_FORMULA.format("a term"))

    def slope(self, predictor: str, setting: Setting) -> Expression:
        """Return the derivative of the linear predictor, averaged as in `marginal_means`."""
        raise TermError(_ONE_FORMULA.format("slope"))

    def expected(self, setting: Setting) -> Expression:
        """Return the mean outcome, if every row had some values."""
        raise TermError(_ONE_FORMULA.format("expected"))

    def r_squared(self) -> Expression:
        """Return the share of the variance that the terms explain."""
        raise TermError(_ONE_FORMULA.format("R2"))

    def mediation(self, effect: str, names: Sequence[str]) -> Expression:
        """Return a direct, an indirect or a total effect on the scale of its outcome."""
        raise TermError(f"uses {effect}, which is for path_model().")

    def spell(self, setting: Setting) -> str:
        """Write a setting as an index reads it, with a label alone where no other factor has it."""
        words = []
        for name, value in setting.items():
            if name not in self.factors:
                words.append(f"{name}={value:g}")
                continue
            label = self.factors[name].labels[int(value)]
            is_clear = sum(label in axis.places for axis in self.factors.values()) == 1
            words.append(label if is_clear else f"{name}={label}")
        return ", ".join(words)


@dataclass(frozen=True)
class Effect:
    """A main effect or an interaction that a text names. Without any `parts`, it is `R2`."""

    terms: Terms
    parts: tuple[str, ...]

    @property
    def name(self) -> str:
        return ":".join(self.parts) or "R2"

    @property
    def is_factor(self) -> bool:
        return len(self.parts) == 1 and self.parts[0] in self.terms.factors

    @property
    def absence(self) -> str:
        """What it means that the effect is zero."""
        if self.is_factor:
            return f"the levels of {self.name} have one marginal mean"
        if len(self.parts) > 1:
            return f"{joined(self.parts)} do not interact"
        return f"{self.name if self.parts else 'each term'} has no effect"

    def contrasts(self, all_pairs: bool) -> Operand:
        """Return the quantities that are zero without the effect."""
        effects = [self.parts] if self.parts else self.terms.effects
        found = [self.terms.contrasts(each, all_pairs) for each in effects]
        members = [member for each in found for member in each.members]
        return Operand(members, is_set=True, names=[name for x in found for name in x.names])

    def levels(self) -> Operand:
        """Return the marginal means of a factor."""
        if not self.is_factor:
            raise TermError(f"needs the name of one factor here, but {self.name} is none.")
        if self.terms.outcomes:
            raise TermError(
                f"names {self.name}, which has means for each {self.terms.outcomes}. Write a slice of mu."
            )
        axis = self.terms.factors[self.name]
        means = self.terms.marginal_means([{self.name: k} for k in range(len(axis.labels))])
        return Operand(means, (axis,), names=[level_name(self.name, x) for x in axis.labels])


def level_name(factor: str, label: str) -> str:
    """Name a level, with its factor if it could be taken for a number or for arithmetic."""
    return label if label.isidentifier() else f"{factor}[{label}]"
