"""Formats tables as terminal text, Markdown and LaTeX."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from unlearn_plugins.report.cells import Cell, Grid
from unlearn_plugins.report.comparison import Comparison
from unlearn_plugins.report.grids import make_grids
from unlearn_plugins.utils.terminal import to_single_line

# An underscore inside a word is not emphasis. A colon, an at sign and "www." would start a link.
_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*`"
    }  # After a line break, a bracket or a star would be its argument.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
# pdfLaTeX stops at a character that it has no glyph for.
_UNSUPPORTED_BY_PDFLATEX = re.compile(
    "[^ -~\u2013\u2014\u2018\u2019\u201c\u201d\u00c0-\u00cf\u00d1-\u00dd\u00df-\u00ef\u00f1-\u00fd\u00ff↑↓]"
)
_LATEX_SUBSCRIPT = re.compile(r"(?<=[A-Z])\\_([a-z])\b")  # One letter after an acronym, in escaped text.


def format_terminal(comparisons: Sequence[Comparison], parts: Sequence[str]) -> str:
    """Pads the cells directly, since a rich table takes seconds for a thousand rows."""
    lines = []
    for comparison in comparisons:
        lines += [to_single_line(comparison.title), ""]
        for grid in make_grids(comparison, parts):
            footnotes = filter(None, (grid.note, _format_legend(grid, "*")))
            lines += [to_single_line(grid.title), *_render_terminal_lines(grid), *map(to_single_line, footnotes), ""]
    return "\n".join(lines)


def format_markdown(comparisons: Sequence[Comparison], parts: Sequence[str]) -> str:
    lines = []
    for comparison in comparisons:
        for grid in make_grids(comparison, parts):
            lines += [escape_markdown(f"{grid.title}: {comparison.title}"), "", *_render_markdown_lines(grid), ""]
            for footnote in filter(None, (grid.note, _format_legend(grid, "Bold"))):
                lines += [escape_markdown(footnote), ""]
    return "\n".join(lines)


def format_latex(comparisons: Sequence[Comparison], parts: Sequence[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for comparison in comparisons:
        for grid in make_grids(comparison, parts):
            caption = _escape_latex(f"{grid.title}: {comparison.title}. {_format_legend(grid, 'Bold')} {grid.note}")
            lines += [r"\begin{table*}", r"\centering", rf"\caption{{{caption}}}"]
            lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *_render_latex_lines(grid)]
            lines += [r"\end{table*}", ""]
    return "\n".join(lines)


def _format_legend(grid: Grid, mark: str) -> str:
    return f"{mark} marks the best. {grid.legend}" if grid.legend else ""


def _render_terminal_lines(grid: Grid) -> Iterator[str]:
    def format_cell(cell: Cell, is_text: bool) -> str:
        if is_text:
            return to_single_line(cell.text)
        return f"{cell.text:>5}{'*' if cell.is_best else ' '}{(cell.interval_suffix + cell.label_suffix)[1:]}"

    sections = [
        (title, [list(map(format_cell, row, grid.is_text_column, strict=True)) for row in rows])
        for title, rows in grid.sections
    ]
    headings = list(map(to_single_line, grid.headings))
    all_rows = [headings, *(row for _, rows in sections for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*all_rows, strict=True)]

    def format_row(row: list[str]) -> str:
        return "".join(f"  {text}{' ' * (width - cell_len(text))}" for text, width in zip(row, widths, strict=True))

    yield format_row(headings).rstrip()
    yield "─" * min(200, sum(widths) + 2 * len(widths))
    for title, rows in sections:
        yield to_single_line(title)
        yield from (format_row(row).rstrip() for row in rows)


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", to_single_line(text))


def _render_markdown_lines(grid: Grid) -> Iterator[str]:
    def format_cell(cell: Cell) -> str:
        value = f"**{cell.text}**" if cell.is_best else escape_markdown(cell.text)
        return value + cell.interval_suffix + (f" {escape_markdown(cell.label_suffix)}" if cell.label else "")

    yield f"| {' | '.join(map(escape_markdown, grid.headings))} |"
    yield "|---" * len(grid.headings) + "|"
    for title, rows in grid.sections:
        yield f"| **{escape_markdown(title)}** |" + " |" * (len(grid.headings) - 1)
        yield from (f"| {' | '.join(map(format_cell, row))} |" for row in rows)


def _escape_latex(text: str) -> str:
    transliterated = _UNSUPPORTED_BY_PDFLATEX.sub(lambda match: f"<U+{ord(match[0]):04X}>", to_single_line(text))
    return transliterated.translate(_LATEX_ESCAPES)


def _render_latex_lines(grid: Grid) -> Iterator[str]:
    def format_cell(cell: Cell) -> str:
        value = rf"\textbf{{{cell.text}}}" if cell.is_best else _escape_latex(cell.text)
        value += r"\,{\tiny$[" + ",".join(cell.interval) + "]$}" if cell.interval else ""
        return value + (rf"\,{{\tiny {_escape_latex(cell.label_suffix)}}}" if cell.label else "")

    columns = ["l" if is_text else "c" for is_text in grid.is_text_column]
    columns[-1] = "p{10cm}" if grid.part == "answers" else columns[-1]
    headings = (_LATEX_SUBSCRIPT.sub(r"$_\1$", _escape_latex(heading)) for heading in grid.headings)
    yield from (rf"\begin{{tabular}}{{{''.join(columns)}}}", r"\toprule", " & ".join(headings) + r" \\")
    for title, rows in grid.sections:
        yield from (r"\midrule", rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{_escape_latex(title)}}}}} \\")
        yield from (" & ".join(map(format_cell, row)) + r" \\" for row in rows)
    yield from (r"\bottomrule", r"\end{tabular}}")
