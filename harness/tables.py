"""Markdown tables, as the manual holds them."""


def _row(cells):
    return f"| {' | '.join(map(str, cells))} |\n"


def markdown(header, rows=()):
    return "".join(map(_row, [header, ["---"] * len(header), *rows]))


def print_header(*names):
    print(markdown(names), end="", flush=True)


def print_row(*cells):
    print(_row(cells), end="", flush=True)


def table(header, rows):
    """Prints each row as soon as it is measured."""
    print_header(*header)
    for cells in rows:
        print_row(*cells)
    print(flush=True)
