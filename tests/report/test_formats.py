"""Escaping and content of the table formats and the HTML report."""

import base64
import csv
import io
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from synthetic_runs import make_estimate, write_run
from table_helpers import add_metric, read_rows, render_table, update_results

from unlearn_plugins.cli import main
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.engine.gallery import GalleryImages
from unlearn_plugins.report import plots
from unlearn_plugins.report.comparison import compare_runs
from unlearn_plugins.report.runs import read_runs
from unlearn_plugins.report.text_formats import escape_markdown
from unlearn_plugins.storage.documents import encode_records
from unlearn_plugins.storage.schemas import Estimate

MARKUP = r"=1+1 <script>alert(1)</script> | \input{x} $\oops$ **a** [b](c) _d_ &amp; 100% ~^#"
ALL_PARTS = ["--show", "scores", "checks", "cost", "answers"]


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def runs_with_markup(runs):
    update_results(write_run(runs / "a", concept=MARKUP, answer=MARKUP), method=MARKUP)
    run = write_run(runs / "b", concept=MARKUP, answer="\x1b[2J\n\n漢 é;=2+2\n\\end{tabular}")
    update_results(run, method="[odd]")


def test_text_is_escaped_in_terminal_json_and_csv(runs_with_markup, runs):
    assert MARKUP in render_table(runs, *ALL_PARTS) and "\x1b" not in render_table(runs, *ALL_PARTS)
    rows = read_rows(runs, *ALL_PARTS)
    assert rows[MARKUP]["answer"] == MARKUP
    text = render_table(runs, "--format=csv", *ALL_PARTS)
    row = list(csv.DictReader(io.StringIO(text)))[1]
    assert (row["method"], row["answer"], row["ira"], row["mme"]) == (f"'{MARKUP}", f"'{MARKUP}", "50.0", "not run")
    for delimiter in ",;":
        assert not any(
            cell.startswith("=") for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row
        )


def test_text_is_escaped_in_markdown(runs_with_markup, runs):
    page = ParsedHtml(
        MarkdownIt("commonmark").enable("table").render(render_table(runs, "--format=markdown", *ALL_PARTS))
    )
    assert page.tags == {"p", "table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert page.texts.count(MARKUP) == 4 + 2


def test_text_is_escaped_in_latex(runs_with_markup, runs, tmp_path):
    text = render_table(runs, "--format=latex", *ALL_PARTS)
    assert r"\textbackslash{}input\{x\}" in text and r"\input" not in text
    assert text.count(r"\end{tabular}") == text.count(r"\toprule") == 4
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdfLaTeX is not installed, so the table was not typeset")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{text}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], check=True, capture_output=True)
    assert r"\input{x}" in subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)


def test_report_is_self_contained_and_text_is_escaped(runs_with_markup, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(GalleryImages, "load_test_image", lambda *_: b"JPEG")
    assert main(["report", "runs"]) == 0
    page = ParsedHtml((tmp_path / "report.html").read_text())
    assert page.tags.isdisjoint({"script", "link", "a"}) and MARKUP in page.texts
    assert {source.partition(";")[0] for source in page.sources} == {"data:image/svg+xml", "data:image/jpeg"}
    plot = ElementTree.fromstring(base64.b64decode(page.sources[0].partition(",")[2]))
    assert any(text.startswith("=1+1 <script>") for text in plot.itertext())
    assert main(["report", "runs", "--no-images"]) == 0
    assert "image/jpeg" not in (tmp_path / "report.html").read_text()


@given(st.text("\\`*_[]()<>|&;~!#a1 ", min_size=1).filter(str.strip))
def test_markdown_escaping_round_trips(text):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(f"| {escape_markdown(text)} |\n|---|")
    assert "".join(ParsedHtml(html).texts).strip() == " ".join(text.split())


def test_csv_keeps_a_metric_that_is_named_like_another_column(runs):
    add_metric(write_run(runs / "a"), Metric("updates", list), make_estimate(5))
    _, row = csv.DictReader(io.StringIO(render_table(runs, "--format=csv")))
    assert (row["metric_updates"], row["updates"]) == ("25.0", "120")


def test_latex_typesets_a_one_letter_suffix_as_a_subscript(runs):
    add_metric(write_run(runs / "a"), Metric("rouge", list, heading="ROUGE_l"), make_estimate(5))
    text = render_table(runs, "--format=latex")
    assert "ROUGE$_l$" in text and "UA$_g$" in text


def test_records_without_an_image_are_rendered(runs, tmp_path):
    record = {"model": "unlearned", "group": "forget", "kind": "describe", "image": None, "answer": "Text only."}
    (write_run(runs / "a") / "answers.jsonl").write_bytes(encode_records([record]))
    assert "Text only." in render_table(runs, "--show=answers")
    update_results(runs / "a", sample_type="images")
    assert main(["report", "runs"]) == 0


def test_trade_off_plot_omits_a_row_without_utility(runs):
    write_run(runs / "a")
    update_results(
        write_run(runs / "b", "ga"), "metrics", **dict.fromkeys(["ira", "cra", "ira_g"], Estimate(value=None))
    )
    (comparison,), _ = compare_runs(read_runs([runs])[0], "domain")
    svg = plots.plot_trade_off(comparison.sections, ["po", "ga"], comparison.columns)
    assert {"po", "ga"} & set(ElementTree.fromstring(svg).itertext()) == {"po"}
