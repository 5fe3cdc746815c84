"""The ways in which editors and spreadsheets save a run's CSV file again."""

import csv
import io


def cells(change, **dialect):
    """A way that changes the rows, the header among them."""

    def resave(original):
        text = io.StringIO()
        rows = change(list(csv.reader(io.StringIO(original.decode()))))
        csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
        return text.getvalue().encode()

    return resave


def each_cell(change, **dialect):
    return cells(lambda rows: [rows[0], *(list(map(change, row)) for row in rows[1:])], **dialect)


def decimal_comma(cell):
    return cell.replace(".", ",")


# These keep every value.
HARMLESS = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "cr": lambda text: text.replace(b"\n", b"\r"),
    "no last newline": lambda text: text.rstrip(),
    "blank lines": lambda text: text.replace(b"\n", b"\n \n", 1) + b",,,\n\n",
    "quoted": cells(list, quoting=csv.QUOTE_ALL),
    "spaces": lambda text: text.replace(b",", b", "),
    "sorted": cells(lambda rows: [rows[0], *reversed(rows[1:])]),
    "columns reversed": cells(lambda rows: [row[::-1] for row in rows]),
    "index column": cells(lambda rows: [[i or "", *row] for i, row in enumerate(rows)]),
    "steps with a point": lambda text: text.replace(b"\n32,", b"\n32.0,"),
    "trailing separator": lambda text: text.replace(b"\n", b",\n"),
}
# With the words by which a message has to name the cause.
UNREADABLE = {
    "semicolons": (each_cell(decimal_comma, delimiter=";"), "semicolons"),
    "tabs": (cells(list, delimiter="\t"), "tabs"),
    "utf-16": (lambda text: text.decode().encode("utf-16"), "not UTF-8"),
    "decimal commas": (each_cell(decimal_comma), "decimal point"),
    "bare decimal commas": (lambda text: text.replace(b".", b","), "columns, but line 2"),
    "title": (lambda text: b"My results\n\n" + text, "first row, which starts 'My results'"),
    "totals": (cells(lambda rows: [*rows, ["Total", *rows[-1][1:]]]), "'Total' for step"),
}
# These can be read, but lose something.
LOSSY = {
    "rounded": (each_cell(lambda cell: cell and f"{float(cell):.4g}"), "rounded"),
    "emptied": (lambda text: b"", "was empty"),
    "header only": (cells(lambda rows: rows[:1]), "held 0 rows"),
    "first row deleted": (cells(lambda rows: [rows[0], *rows[2:]]), "where the run had written"),
    "row repeated": (cells(lambda rows: [*rows, rows[1]]), "where the run had written"),
}
