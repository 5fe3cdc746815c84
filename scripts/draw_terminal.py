"""Runs the README's first command in a terminal, and draws what it shows as docs/terminal.png.

python scripts/draw_terminal.py [OUT.png]     # needs Linux or macOS
"""

import os
import pty
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

WORDS = "algo=ppo", "env=CartPole-v1"
COLUMNS = 96
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT = 10, 6.02, 14  # in points; DejaVu Sans Mono is 0.602 em wide
MARGIN = 2  # in cells
ERASE_LINE, LINE_UP = "\r\x1b[2K", "\x1b[1A\x1b[2K"


def output_in_a_terminal() -> str:
    """All that the command writes, with its escape codes."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": str(COLUMNS), "TERM": "xterm-256color"}
    environment.pop("NO_COLOR", None)
    command, output = [sys.executable, "-m", "rltrain", *WORDS], b""
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=folder, env=environment)
        os.close(theirs)
        with suppress(OSError):  # Linux's way of saying that the other end has closed
            while chunk := os.read(ours, 65536):
                output += chunk
        os.close(ours)
        if run.wait():
            sys.exit(output.decode())
    return output.decode()


def last_screen(output: str) -> list[Text]:
    """The lines that stay, once the bars have drawn over themselves."""
    lines = [""]
    for part in re.split(f"(\r\n|{re.escape(ERASE_LINE)}|{re.escape(LINE_UP)})", output):
        if part == "\r\n":
            lines.append("")
        elif part == ERASE_LINE:
            lines[-1] = ""
        elif part == LINE_UP:
            lines[-2:] = [""]
        else:
            lines[-1] += re.sub("\r|\x1b\\[\\?25[hl]", "", part)  # that hides or shows the cursor
    return [Text.from_ansi(line) for line in lines if line]


def draw(lines: list[Text], path: Path) -> None:
    console = Console(width=COLUMNS)
    rows = [row for line in lines for row in line.wrap(console, COLUMNS)]
    width, height = COLUMNS + 2 * MARGIN, len(rows) + MARGIN
    size = width * CELL_WIDTH / 72, height * CELL_HEIGHT / 72
    figure = Figure(figsize=size, dpi=160, facecolor="#1e2127")
    for number, row in enumerate(rows):
        column = MARGIN
        for text, style, _ in row.render(console):
            colour = style.color.get_truecolor(MONOKAI).hex if style and style.color else "#dcdfe4"
            figure.text(
                column / width,
                1 - (number + MARGIN / 2 + 0.75) / height,
                text,
                color=colour,
                family="DejaVu Sans Mono",
                size=FONT_SIZE,
                weight="bold" if style and style.bold else "normal",
                parse_math=False,
            )
            column += len(text)
    figure.savefig(path)


if __name__ == "__main__":
    (out,) = sys.argv[1:] or [Path(__file__).parents[1] / "docs" / "terminal.png"]
    prompt = Text.assemble(("$ ", "green"), (f"rltrain {' '.join(WORDS)}", "bold"))
    draw([prompt, *last_screen(output_in_a_terminal())], Path(out))
