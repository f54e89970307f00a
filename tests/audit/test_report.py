"""The report in a real browser, and the folder that it is written to."""

from xml.etree import ElementTree

import polars as pl
import pytest
from markdown_it import MarkdownIt

import hedgerow
from hedgerow import InputError
from hedgerow.report import folder

HOSTILE = "<img src=x onerror=alert(1)>$\\frac{$"


def opened(browser, out, width):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))
    page.goto(address := (out / "report.html").as_uri())
    assert events == [address]
    return page


@pytest.mark.parametrize("width", [375, 1280])
def test_the_report_is_offline_and_fits_the_screen(browser, audited, width):
    page = opened(browser, audited[1], width)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    assert text.index("Simulated data") < text.index('always "attack"') < text.index("Table 5(b)")
    appendix = page.inner_text("#appendix")
    tables = [f"Table {n}." for n in ("1", "2", "3(a)", "3(b)", "4", "5(a)", "5(b)", "6")]
    places = [appendix.index(title) for title in (*tables, *(f"Figure {n}" for n in "1234"))]
    assert places == sorted(places)
    assert page.locator("svg").count() >= 4


@pytest.mark.parametrize("width", [375, 1280])
def test_the_first_screen_has_the_decision_and_the_next_step(browser, audited, width):
    page, decision = opened(browser, audited[1], width), audited[0].typed_results.decision
    parts = ["#verdict h2", "#verdict .next", *["#verdict svg"] * (width > 800)]
    for box in (page.locator(part).bounding_box() for part in parts):
        assert box["y"] + box["height"] <= 800
    shown = page.inner_text("body")
    assert decision.title in shown and shown.count(decision.next_step) == 1
    assert "Algorithm 1" not in shown and "Table 1" not in shown


def test_a_report_shows_itself_in_a_notebook(browser, audited):
    page = browser.new_page()
    page.set_content(f"<h2>Mine</h2>{audited[0]._repr_html_()}")
    inner = page.frame_locator("iframe").locator("#verdict h2")
    assert inner.inner_text() == audited[0].typed_results.decision.title
    assert page.locator("h2").count() == 1


@pytest.mark.usefixtures("little_effort")
def test_users_text_stays_text(browser, cli, farm, sender_only, tmp_path):
    classes = pl.col("detailed-label").replace({"scan": HOSTILE, "flood": "=cmd()"})
    flows = farm.with_columns(classes).rename({"resp_bytes": f"={HOSTILE}"})
    hedgerow.audit(flows, detectors="booster", out=tmp_path, **sender_only)
    page = opened(browser, tmp_path, 1280)
    assert page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("#table-classes-booster")
    assert "'=cmd()" in pl.read_csv(tmp_path / "table-classes-booster.csv")["Class"]

    cli("export", tmp_path)
    markdown = MarkdownIt("commonmark").enable("table")
    page.set_content(markdown.render((tmp_path / "tables/classes-booster.md").read_text()))
    assert page.locator("img").count() == 0
    assert HOSTILE in page.locator("td").all_inner_texts()
    latex = (tmp_path / "tables/classes-booster.tex").read_text()
    assert r"$<$img src=x onerror=alert(1)$>$\$\textbackslash{}frac\{\$ &" in latex
    drawing = ElementTree.parse(tmp_path / "figures/1-attributions-booster.svg")
    assert f"={HOSTILE}" in drawing.getroot().itertext()
    assert (tmp_path / "figures/caught-against-false-alarms.pdf").read_bytes()[:4] == b"%PDF"


def test_only_an_audits_own_files_are_replaced(audited, tmp_path):
    report, _ = audited
    (tmp_path / "notes.txt").write_text("mine")
    report.save(tmp_path)
    report.save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"

    (other := tmp_path / "other").mkdir()
    (other / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html exists and is not a file that an audit"):
        report.save(other)
    assert [path.read_text() for path in other.iterdir()] == ["mine"]


def test_a_full_disk_leaves_the_earlier_audit_whole(audited, tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fill_up(path, content, write=folder.write_whole):
        if path.name == "report.html":
            raise OSError(28, "No space left on device")
        write(path, b"newer")

    audited[0].save(tmp_path)
    before = contents()
    monkeypatch.setattr(folder, "write_whole", fill_up)
    with pytest.raises(OSError, match="No space"):
        audited[0].save(tmp_path)
    assert contents() == before
