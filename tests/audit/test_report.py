"""The report in a real browser, and the folder that it is written to."""

import polars as pl
import pytest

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
    for title in (
        "Table 1",
        "Table 2",
        "Table 3(a)",
        "Table 4",
        "Table 6",
        *(f"Figure {n}" for n in "1234"),
    ):
        assert title in text
    assert page.locator("svg").count() >= 4


def test_users_text_stays_text(browser, farm, small, tmp_path):
    classes = pl.col("detailed-label").replace({"scan": HOSTILE, "flood": "=cmd()"})
    flows = farm.with_columns(classes).rename({"resp_bytes": f"={HOSTILE}"})
    hedgerow.audit(flows, detectors="booster", out=tmp_path, **small)
    page = opened(browser, tmp_path, 1280)
    assert page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("#classes")
    assert "'=cmd()" in pl.read_csv(tmp_path / "table-classes-1.csv")["Class"]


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
