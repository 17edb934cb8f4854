"""HTML for a notebook to show. Every value is escaped, since class and file names come from users."""

from collections.abc import Iterable, Sequence
from html import escape

from intarsia.utils.console import printable

PLAIN = 'class="tex2jax_ignore mathjax_ignore"'  # or a name with two dollar signs would be typeset as a formula


def html_text(text: object) -> str:
    """Text that stays text, in an element or in an attribute.

    Args:
        text: Anything.
    """
    return escape(printable(text))


def html_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    caption: str,
    colours: Sequence[str] = (),
    notes: Iterable[str] = (),
) -> str:
    """A table under a bold line.

    Args:
        header: The columns' titles.
        rows: Each row's cells.
        caption: The line above it.
        colours: A colour as `#rrggbb` for each row, which is shown before its first cell.
        notes: Sentences to put below it.
    """
    lines = ["".join(f"<th>{html_text(title)}</th>" for title in header)]
    for number, (name, *values) in enumerate(rows):
        swatch = f'<span style="color:{html_text(colours[number])}">■</span> ' if colours else ""
        cells = "".join(f"<td>{html_text(value)}</td>" for value in values)
        lines.append(f'<td style="text-align:left">{swatch}{html_text(name)}</td>{cells}')
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    below = "".join(f"<p>{html_text(note)}</p>" for note in notes)
    return f"<div {PLAIN}><p><b>{html_text(caption)}</b></p><table>{table}</table>{below}</div>"
