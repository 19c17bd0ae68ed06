"""Markdown tables, printed a row at a time because a row can take minutes."""

from measure import Cost


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*titles: str) -> None:
    """The first column holds names, and the others figures."""
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def memory(cost: Cost) -> str:
    return f"{cost.mebibytes:,.{1 if cost.mebibytes < 100 else 0}f} MiB"


def time(cost: Cost) -> str:
    return f"{cost.seconds:.{3 if cost.seconds < 1 else 2 if cost.seconds < 10 else 1}f} s"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1}f}x"
