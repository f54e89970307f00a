"""Tables as Markdown and LaTeX. Users' text stays text in both."""

import re
from typing import NamedTuple

from hedgerow.core.progress import printable

_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]|~$#!])")
_AS_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_IN_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # which would otherwise join the line break before
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "≤": r"$\leq$", "≥": r"$\geq$", "±": r"$\pm$"}
    | {"ε": r"$\varepsilon$", "σ": r"$\sigma$", "µ": r"$\mu$", "²": "$^2$", "×": r"$\times$"}
    | {"↑": r"$\uparrow$", "→": r"$\rightarrow$", "–": "--"}
)
_WRAPPED_FROM = 40  # characters


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", printable(text).translate(_AS_ENTITIES))


def _latex(text: str) -> str:
    return printable(text).translate(_IN_LATEX)


class PlainTable(NamedTuple):
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]]
    is_number: list[bool]

    def markdown(self) -> str:
        head, *body = ([_markdown(cell) for cell in row] for row in (self.columns, *self.rows))
        rule = ["---:" if is_number else "---" for is_number in self.is_number]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
        return "\n".join(
            [f"**{_markdown(self.title)}.** {_markdown(self.caption)}", "", *lines, ""]
        )

    def latex(self) -> str:
        widths = [max(map(len, cells)) for cells in zip(*self.rows, strict=True)]
        alignment = "".join(
            "r" if is_number else r"p{0.25\linewidth}" if width >= _WRAPPED_FROM else "l"
            for is_number, width in zip(self.is_number, widths, strict=True)
        )
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (self.columns, *self.rows))
        title = re.sub(r"^Table \S+ ", "", self.title)  # LaTeX numbers its own tables
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex(title)}. {_latex(self.caption)}}}",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
        )
