import html
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

from rltrain.reports.text import aligned, markdown_table, natural_order


@given(st.text("ab1é_*`\\|[]()<>&#;~$!:=-", min_size=1))
@example("_a_ *b* `c` [d](e) <b> &amp; ~~f~~ a\\|b")
def test_a_markdown_cell_renders_as_its_text(text):
    page = MarkdownIt("js-default", {"html": True}).render(markdown_table([["name"], [text]]))
    (cell,) = re.findall("<td>([^<]*)</td>", page)
    assert html.unescape(cell) == text


def test_wide_letters_line_up_and_control_codes_are_spelled_out():
    lines = aligned([["name", "n"], ["日本", "1"], ["a\n\x1b\udcff", "22"]], ["n"]).splitlines()
    assert lines[2] == r"a\n\x1b\udcff  22"
    assert len(set(map(cell_len, lines))) == 1


def test_numbers_sort_by_value():
    names = ["lr=0.002", "lr=0.01", "seed", "seed=2", "seed=10", "seed=10,x"]
    assert sorted(names[3:] + names[:3], key=natural_order) == names
