"""The HTML report in a real browser."""

import shlex
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from records import TEXT, case, ended, passed, write_awkward_run, write_nights

from compilebench.records.result import Status
from compilebench.views.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MODELS = "#table tbody tr:visible .link"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report on some runs. Afterwards, it must have loaded nothing else and logged no error."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, out = context.new_page(), tmp_path / "report.html"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))

    def open_report(paths):
        write_report(paths, out)
        page.goto(out.as_uri())
        return page

    yield open_report
    context.close()
    assert (requests, errors) == ([out.as_uri()], [])


def test_the_table_sorts_and_filters(visit, tmp_path):
    items = [passed("ten", 10), ended("left", Status.SKIPPED), passed("two", 2), passed("half", 0.5)]
    page = visit(write_nights(tmp_path, [*items, ended("broken", reason="bad Kernel"), case("stopped")]))
    models = page.locator(MODELS)
    expect(page.locator("h1")).to_contain_text("3 of 5 passed")
    expect(page.locator("#summary .alert")).to_contain_text("1 of the cases did not finish")
    for heading, order in [
        ("speedup", ["half", "two", "ten"]),
        ("speedup", ["ten", "two", "half"]),
        ("pays back", ["ten", "two", "half"]),
    ]:
        page.locator("#table th", has_text=heading).click()
        expect(models).to_have_text([*order, "broken", "stopped", "left"])
    page.locator("#table th", has_text="model").click()
    expect(models).to_have_text(["broken", "half", "left", "stopped", "ten", "two"])

    page.fill("#filter", "kernel ZOO")
    expect(models).to_have_text(["broken"])
    expect(page.locator("#shown")).to_have_text("1 of 6 cases")
    page.fill("#filter", "")
    for status, shown in [("failed", "broken"), ("not_finished", "stopped"), ("skipped", "left")]:
        page.select_option("#status", status)
        expect(models).to_have_text([shown])


def test_every_row_lines_up_and_a_run_without_times_shows_none(visit, tmp_path):
    untimed = passed("a").model_copy(update=dict.fromkeys(("timing", "compile_time", "memory")))
    page = visit(write_nights(tmp_path, *[[untimed, ended("b"), case("c")]] * 2))
    widths = "rows => rows.map(row => [...row.cells].reduce((sum, cell) => sum + cell.colSpan, 0))"
    assert len(set(page.locator("#table tr").evaluate_all(widths))) == 1
    expect(page.locator("th", has_text="speedup")).to_have_count(0)
    expect(page.locator("figcaption")).to_have_text(["Pass rate"])


def test_text_stays_text_and_a_repro_is_copied_whole(visit, tmp_path):
    page = visit([*write_nights(tmp_path, [passed("a")]), write_awkward_run(tmp_path / "run", 1)])
    expect(page.locator(MODELS)).to_have_text([TEXT, TEXT])
    expect(page.locator(".reason")).to_have_text(TEXT)
    expect(page.locator(".log")).to_contain_text(TEXT)
    expect(page.locator("#night-1")).to_contain_text(f"new → fail_to_run: {TEXT}")
    page.evaluate("Plotly.Fx.hover(document.querySelector('.plot'), [{curveNumber: 1, pointNumber: 1}])")
    expect(page.locator(".hovertext")).to_contain_text(TEXT)

    page.click(".failure .copy")
    expect(page.locator(".failure .copy")).to_have_text("Copied")
    assert shlex.split(page.evaluate("navigator.clipboard.readText()")).count(TEXT) == 2
    page.locator(MODELS).first.click()
    expect(page.locator("#case-facts")).to_contain_text(f"fail_to_run: {TEXT}")
    expect(page.locator("img")).to_have_count(0)


def test_many_runs_show_trends_and_the_night_of_each_change(visit, tmp_path):
    nights = [[passed("a", 2 if night < 2 else 1), passed("gone")] for night in range(5)]
    page = visit(write_nights(tmp_path, *nights, [passed("a", 1)]))
    expect(page.locator("#trends .main-svg .scatterlayer")).to_have_count(4)
    expect(page.locator("#trends")).to_contain_text("Compile time, CPU (cold, sharing the machine)")
    expect(page.locator("#summary .alert")).to_contain_text("lacks 1 of the previous run's cases")
    expect(page.locator("#table tbody td").last).to_have_text("2027-01-04")

    page.click("#night-2 summary")
    expect(page.locator("#night-2 li").first).to_contain_text("speedup 2.00x → 1.00x (-50%)")
    page.locator("#night-2 .link").first.click()
    expect(page.locator("#case-facts")).to_contain_text("10.0 s wall, 20.0 s CPU (cold, sharing the machine)")
    assert page.locator("#case .plot").first.evaluate("plot => plot.data[0].y") == [2, 2, 1, 1, 1, 1]
    page.keyboard.press("Escape")
    page.click("#night-5 .link")
    expect(page.locator("#case-id")).to_contain_text("zoo/gone/")
    expect(page.locator(".strip .absent")).to_have_count(1)
    page.keyboard.press("Escape")

    page.uncheck("#groups input")
    expect(page.locator("#trends .scatterlayer .trace")).to_have_count(0)
