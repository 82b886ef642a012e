"""Output for people. Every string passes through `plain`, so none can act as markup or an escape."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from cluster.cli.text import safe, safe_lines

Cell = str | int | Text

UNWRAPPED = 10_000  # the width in a pipe, where a row must stay one line
STYLES = {
    "green": ("succeeded", "ok", "repaired", "active", "closed", "free", "breaker_closed"),
    "cyan": ("running", "started", "progress"),
    "blue": ("delayed",),
    "yellow": ("waiting", "retrying", "paused", "draining", "warning", "full", "half_open", "undoing"),
    "red": ("failed", "error", "timeout", "lost", "problem", "open", "undo_failed", "breaker_opened"),
    "magenta": ("cancelled", "undone", "fell_behind"),
}
_STYLE_OF = {word: style for style, words in STYLES.items() for word in words}


class Screen(Console):
    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not self.is_terminal:
            self.width = UNWRAPPED

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # `main` ends quietly


def plain(cell: Cell, style: str = "") -> Text:
    if isinstance(cell, Text):
        return cell
    return Text(safe(cell) if isinstance(cell, str) else f"{cell:,}", style)


def style_of(word: str) -> str:
    return _STYLE_OF.get(word, "dim")


def state(word: str) -> Text:
    return plain(word.replace("_", " "), style_of(word))


def show(*parts: RenderableType, stderr: bool = False) -> None:
    screen = Screen(stderr)
    with screen.capture() as captured:
        for part in parts:
            # A line of text is left to the terminal to wrap, so that it can be copied whole.
            screen.print(
                plain(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str | Text)
            )
    screen.file.write("".join(line.rstrip(" ") + "\n" for line in captured.get().splitlines()))
    screen.file.flush()


def say(word: str, sentence: str, stderr: bool = False) -> None:
    """One line of news, marked in the colour of a state."""
    show(Text.assemble(("● ", style_of(word)), plain(sentence)), stderr=stderr)


def confirm(question: str) -> bool:
    print(f"{safe(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def heading(title: str) -> Text:
    return Text.assemble("\n", plain(title, "bold"))


def block(text: str) -> Text:
    """Many lines of a user's text, behind a margin that they cannot leave."""
    lines = safe_lines(text.rstrip("\n")).split("\n")
    return Text("\n").join(Text.assemble(("  │ ", "dim"), line) for line in lines)


def count(number: int, word: str = "") -> Text:
    """In the colour of a state, unless it is zero."""
    return plain(number, (word and style_of(word)) if number else "dim")


def hint(text: str) -> None:
    """A remark beside the output, which a pipe does not carry."""
    show(plain(text, "dim"), stderr=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], numbers: Sequence[str] = ()) -> Table:
    """Columns with nothing in them are left out. When room is short the last gives way; ids stay whole."""
    cells = [[plain(cell) for cell in row] for row in rows]
    used = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    result = Table(box=None, pad_edge=False, header_style="bold")
    for index in used:
        result.add_column(
            headers[index].upper(), justify="right" if headers[index] in numbers else "left", overflow="fold"
        )
    result.columns[0].no_wrap = max(row[used[0]].cell_len for row in cells) <= 40
    for row in cells:
        result.add_row(*(row[index] for index in used))
    return result


def facts(values: Mapping[str, RenderableType]) -> Table:
    """Labelled values, without the empty ones."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in values.items():
        if value:
            grid.add_row(f"  {label}", plain(value) if isinstance(value, str) else value)
    return grid


def painter() -> Callable[[str, str], str]:
    """Colours our own words like a state, for streams that are too fast to lay out line by line."""
    colours = ColorSystem.STANDARD if (screen := Screen()).color_system and not screen.no_color else None
    return lambda text, word: Style.parse(style_of(word)).render(text, color_system=colours)
