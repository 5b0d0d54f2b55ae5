"""The one table that every benchmark adds its rows to."""

from __future__ import annotations


def heading(title: str) -> None:
    print(
        f"\n{title}\n\n| What | gpuacct | Compared with | Ratio | Target | Holds |\n|---|---|---|---|---|---|"
    )


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def compare(
    what: str, ours: float, theirs: float, unit: str, other: str, at_most: float
) -> None:
    """A row whose target is a ratio. `other` names what `theirs` was measured on."""
    ratio = ours / theirs
    cells = [
        what,
        quantity(ours, unit),
        f"{quantity(theirs, unit)}, {other}",
        f"{ratio:.3g}",
        f"{at_most:.3g}",
    ]
    row([*cells, "yes" if ratio <= at_most else "NO"])


def measure(what: str, ours: float, unit: str, at_most: float | None = None) -> None:
    """A row that stands alone, with or without a limit in its own unit."""
    verdict = (
        ["", ""]
        if at_most is None
        else [quantity(at_most, unit), "yes" if ours <= at_most else "NO"]
    )
    row([what, quantity(ours, unit), "", "", *verdict])


def row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
