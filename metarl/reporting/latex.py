"""The report's tables as LaTeX that needs no package, whatever the runs are called."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

from .measures import measure_named
from .statistics import Estimate

FIRST_LINE = "% Written by metarl report."
SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': "''",
    "²": "$^2$",
    "³": "$^3$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
GREEK += " pi rho sigma tau upsilon phi chi psi omega"
SPECIAL |= {
    c: f"$\\{name}$" for c, name in zip("αβγδεζηθικλμνξπρστυφχψω", GREEK.split(), strict=True)
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escaped(text: str) -> str:
    """A character that plain LaTeX cannot set is shown by its Unicode number."""

    def one(character: str) -> str:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if character in SPECIAL:
            return SPECIAL[character]
        if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
            return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
        if character.isspace():
            return " "
        return character if " " < character <= "~" else f"(U+{ord(character):04X})"

    # The braces keep a leading [ or * from being read as an argument of the last line's end.
    return "{" + "".join(map(one, unicodedata.normalize("NFC", text))) + "}"


def cell(estimate: Estimate | None, fraction: bool) -> str:
    """To two figures of its interval."""
    if estimate is None:
        return "--"
    scale = 100 if fraction else 1
    value, half = scale * estimate.value, scale * (estimate.high - estimate.low) / 2
    size = half if half > 0 else abs(value) / 100 or 1
    places = min(max(1 - math.floor(math.log10(size)), 0), 8)
    spread = "" if math.isnan(half) else rf" \pm {half:.{places}f}"
    return f"${value:z.{places}f}{spread}$"


def table(title: str, split: str, rows: Sequence[dict[str, Any]], metrics: Sequence[str]) -> str:
    main = measure_named(rows[0]["measure"])
    columns = [(main.label.capitalize(), main.fraction, [row["mean"] for row in rows])]
    if any(row["success"] for row in rows):
        columns.append(("Success", True, [row["success"] for row in rows]))
    columns += [(name, False, [row["metrics"].get(name) for row in rows]) for name in metrics]
    header = ["Agent", "Seeds", *(escaped(name + " (%)" * share) for name, share, _ in columns)]
    lines = [
        [
            escaped(row["agent"]),
            str(row["runs"]),
            *(cell(cells[i], share) for _, share, cells in columns),
        ]
        for i, row in enumerate(rows)
    ]
    caption = (
        rf"{escaped(title)}: scores after adaptation on {split} tasks. "
        r"Intervals are 95\%, over seeds and tasks."
    )
    longest = max(len(row["agent"]) for row in rows)
    first = "l" if longest <= 35 else r"p{0.4\linewidth}"
    return "\n".join(
        [
            r"\begin{table}[ht]",
            r"\centering",
            rf"\caption{{{caption}}}",
            r"\smallskip",
            rf"\begin{{tabular}}{{{first}{'r' * (len(header) - 1)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
            *(" & ".join(line) + r" \\" for line in lines),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def document_part(tables: Sequence[str]) -> str:
    """For `\\input`. Its rules are those of booktabs where that is loaded."""
    rules = (rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
    return "\n".join([FIRST_LINE, *rules, *tables]) + "\n"
