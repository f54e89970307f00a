"""Arithmetic over columns, parsed and never executed. Dividing by zero gives 0, as in flow tables.

Each operation rounds monotonically, so the same operations on the ends of intervals bound
the floating-point result exactly.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial, reduce

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed
from hedgerow.readers.names import column_key

MAX_FORMULA_LENGTH = 300
Interval = tuple[Floats, Floats]
_OPERATORS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}


class Trend(Flag):
    """The ways in which a sender can move a value."""

    FIXED = 0
    UP = auto()
    DOWN = auto()
    EITHER = UP | DOWN

    def reversed(self) -> "Trend":
        return {Trend.UP: Trend.DOWN, Trend.DOWN: Trend.UP}.get(self, self)


@dataclass(frozen=True)
class Operation:
    operator: str
    left: "Formula"
    right: "Formula"


Formula = Operation | str | float  # a string names a column


def parse(text: str, names: Mapping[str, str]) -> Formula:
    """`names` maps column keys to columns. A name that is not among them raises KeyError."""

    def build(node: ast.expr) -> Formula:
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return Operation(_OPERATORS[type(operator)], build(left), build(right))
            case ast.UnaryOp(ast.USub(), operand):
                return Operation("-", 0.0, build(operand))
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Constant(str() as name):
                return names[column_key(name)]
            case ast.Name() | ast.Attribute():
                return names[column_key(ast.unparse(node))]
        raise SyntaxError

    try:
        if len(text) > MAX_FORMULA_LENGTH:
            raise SyntaxError
        return build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"The formula {listed([text])} may hold only columns, numbers, brackets and + - * /, "
            f"in at most {MAX_FORMULA_LENGTH} characters."
        ) from None


def columns_of(formula: Formula) -> set[str]:
    if isinstance(formula, Operation):
        return columns_of(formula.left) | columns_of(formula.right)
    return {formula} if isinstance(formula, str) else set()


def _apply(operator: str, left: Floats, right: Floats) -> Floats:
    with np.errstate(all="ignore"):
        if operator == "/":
            return np.where(right == 0, 0.0 * left, left / right)
        return (
            left + right if operator == "+" else left - right if operator == "-" else left * right
        )


def evaluate(formula: Formula, values: Mapping[str, Floats]) -> Floats:
    if not isinstance(formula, Operation):
        return values[formula] if isinstance(formula, str) else np.asarray(formula)
    return _apply(formula.operator, evaluate(formula.left, values), evaluate(formula.right, values))


def bound(formula: Formula, intervals: Mapping[str, Interval]) -> Interval:
    """The least and the greatest value over the intervals, or wider."""
    if not isinstance(formula, Operation):
        return intervals[formula] if isinstance(formula, str) else (np.asarray(formula),) * 2
    left, right = bound(formula.left, intervals), bound(formula.right, intervals)
    corners = np.broadcast_arrays(*(_apply(formula.operator, a, b) for a in left for b in right))
    low, high = np.fmin.reduce(corners), np.fmax.reduce(corners)
    if formula.operator == "/":
        from_above = (right[0] <= 0) & (right[1] > 0)
        from_below = (right[0] < 0) & (right[1] >= 0)
        positive, negative = left[1] > 0, left[0] < 0
        high = np.where(from_above & positive | from_below & negative, np.inf, high)
        low = np.where(from_above & negative | from_below & positive, -np.inf, low)
    return low, high


def trend_of(formula: Formula, trends: Mapping[str, Trend]) -> Trend:
    """How the value can move. Only a constant's sign is known, so any other factor frees it."""
    if not isinstance(formula, Operation):
        return trends.get(formula, Trend.FIXED) if isinstance(formula, str) else Trend.FIXED
    left, right = trend_of(formula.left, trends), trend_of(formula.right, trends)
    if formula.operator in "+-":
        return left | (right.reversed() if formula.operator == "-" else right)
    if not columns_of(formula.right):
        moving, factor = left, float(evaluate(formula.right, {}))
    elif formula.operator == "*" and not columns_of(formula.left):
        moving, factor = right, float(evaluate(formula.left, {}))
    else:
        return Trend.EITHER if left | right else Trend.FIXED
    return moving if factor >= 0 else moving.reversed()


def weighted_sum(weights: Sequence[tuple[str, float]]) -> Formula | None:
    terms = [name if weight == 1 else Operation("*", weight, name) for name, weight in weights]
    return reduce(partial(Operation, "+"), terms) if terms else None


def linear_weights(formula: Formula) -> dict[str, float] | None:
    """Each column's weight, if the formula is a weighted sum of columns and a constant."""
    if not isinstance(formula, Operation):
        return {formula: 1.0} if isinstance(formula, str) else {}
    left, right = linear_weights(formula.left), linear_weights(formula.right)
    if left is None or right is None:
        return None
    if formula.operator in "+-":
        sign = 1 if formula.operator == "+" else -1
        return {name: left.get(name, 0) + sign * right.get(name, 0) for name in left | right}
    if formula.operator == "*" and not (left and right):
        factor = float(evaluate(formula.right if left else formula.left, {}))
        return {name: weight * factor for name, weight in (left or right).items()}
    return None
