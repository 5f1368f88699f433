import shutil

import pytest
from generated import TINY
from playwright.sync_api import sync_playwright

NAMES = ["<script>alert(1)</script>", "$\\frac$", "道路", "<img src=//x onerror=alert(1)>", *"efghijkl"]
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH, so the report is not tested in a browser")
def test_in_a_browser_it_asks_for_nothing_and_names_stay_text(cli, camvid, demo, tmp_path):
    run = tmp_path / "<b>run"
    cli("train", "custom", *TINY, f"data.classes={','.join(NAMES)}", "--data", camvid, "--out", run)
    cli("report", run, demo, "--out", tmp_path / "both.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
        for path, pictures in ((run / "report.html", 10), (tmp_path / "both.html", 18)):
            page, events = browser.new_page(viewport={"width": 380, "height": 800}), []
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event, events=events: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            assert [event for event in events if not str(event).startswith("data:")] == [path.as_uri()]
            assert all(name in page.inner_text("body") for name in [*NAMES[:4], "<b>run", "is taken for", "is really"])
            assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * pictures
            assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 380]


def test_an_unfinished_run_gets_its_curves_and_other_files_are_kept(cli, demo, tmp_path):
    run = shutil.copytree(demo, tmp_path / "run", ignore=shutil.ignore_patterns("scores.json"))
    cli("report", run)
    assert "Unfinished" in (run / "report.html").read_text()
    assert "not overwritten" in cli("report", run, "--out", run / "config.yaml", status=2)
    assert "is not a run" in cli("report", tmp_path, status=2)
