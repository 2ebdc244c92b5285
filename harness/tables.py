"""Markdown tables, as the manual holds them."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def table(header, rows):
    print_header(*header)
    for cells in rows:
        print_row(*cells)
    print(flush=True)
