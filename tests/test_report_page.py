"""The HTML report in a real browser."""

import math
import re
import shlex
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright
from records import TEXT, case, ended, key, ours, passed, write_awkward_run, write_nights, write_run

from compilebench.records.result import Status, Work
from compilebench.records.script import ScriptRun
from compilebench.runs import folder
from compilebench.views.report import write_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MODELS = "#table tbody tr:visible .link"
LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
LONG = "convnextv2_nano.fcmae_ft_in22k_in1k_with_a_longer_name"
# The least contrast of a badge's text with all the colours behind it, as WCAG defines it.
CONTRAST = """badges => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
  const light = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (one) => (one ? [...behind(one.parentElement), getComputedStyle(one).backgroundColor] : []);
  const ratios = badges.map((badge) => light([getComputedStyle(badge).color]) / light(behind(badge)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt-get install chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def tab(browser, report, device):
    """Afterwards, the page must have loaded nothing but the report, and logged no error."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"], **device)
    page, requests, errors = context.new_page(), set(), []
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    context.close()
    assert (requests, errors) == ({report.as_uri()}, [])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report on some runs."""
    out = tmp_path / "report.html"
    with tab(browser, out, LAPTOP) as page:

        def open_report(paths, **options):
            write_report(paths, out, **options)
            page.goto(out.as_uri())
            return page

        yield open_report


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """Four nights. `old` has failed since the second and is expected to, and `fresh` fails on the last."""
    root, paths = tmp_path_factory.mktemp("dashboard"), []
    work = Work(flops=100, by_module={"small": 10, "large": 90})
    for night in range(4):
        code = {"code_digest": str(night > 1), "kernels": 5 + (night > 1), "work": work}
        items = [
            ended("old", Status.MODEL_FAIL_TO_LOAD) if night else passed("old"),
            passed("fresh") if night < 3 else ended("fresh", "fail_accuracy", "far off"),
            passed(LONG, 0.5 if night == 3 else 0.8).model_copy(update=code),
            passed("quick", 3, compile_s=1000),
            case("stopped"),
        ]
        items[1] = items[1].model_copy(update={"error_ratio": 3400.0})
        paths.append(write_run(root / str(night), items, {"torch_version": f"2.{night}"}, night=night))
    log = folder.read(paths[-1]).log(case("fresh"))
    log.parent.mkdir()
    log.write_text("".join(f"line {number}\n" for number in range(200)))
    (root / "expected.csv").write_text(ours(f"{key('old')},model_fail_to_load,,no weights"))
    write_report(paths, root / "report.html", root / "expected.csv")
    return root / "report.html"


@pytest.fixture(scope="module")
def laptop_tab(browser, dashboard):
    with tab(browser, dashboard, LAPTOP) as page:
        page.goto(dashboard.as_uri())
        yield page


@pytest.fixture
def laptop(laptop_tab):
    """Loading Plotly takes a second, so the tests share a page."""
    laptop_tab.evaluate("history.pushState(null, '', '#'); show(); scrollTo(0, 0)")
    return laptop_tab


@pytest.fixture(scope="module")
def phone(browser, dashboard):
    with tab(browser, dashboard, PHONE) as page:
        page.goto(dashboard.as_uri())
        yield page


def test_the_table_sorts_and_filters(visit, tmp_path):
    items = [passed("ten", 10), ended("left", Status.SKIPPED), passed("two", 2), passed("half", 0.5)]
    page = visit(write_nights(tmp_path, [*items, ended("broken", reason="bad Kernel"), case("stopped")]))
    models = page.locator(MODELS)
    expect(page.locator("h1")).to_contain_text("3 of 5 passed")
    expect(page.locator("#summary .alert")).to_contain_text("1 of the cases did not finish")
    for heading, order in [
        ("speedup", ["ten", "two", "half"]),
        ("speedup", ["half", "two", "ten"]),
        ("pays back", ["ten", "two", "half"]),
    ]:
        page.locator("#table th", has_text=heading).click()
        expect(models).to_have_text([*order, "broken", "stopped", "left"])
    page.locator("#table th", has_text="model").click()
    expect(models).to_have_text(["broken", "half", "left", "stopped", "ten", "two"])

    page.fill("#filter", "kernel ZOO")
    expect(models).to_have_text(["broken"])
    expect(page.locator("#shown")).to_have_text("1 of 6 cases")
    page.fill("#filter", "fail_to_run")
    expect(models).to_have_text(["broken"])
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
    page = visit([*write_nights(tmp_path, [passed("a")]), write_awkward_run(tmp_path / "run", 1)], title=TEXT)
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
    expect(page.locator("#case .verdict")).to_have_text(f"fail_to_run {TEXT}")
    page.goto(page.url.partition("#")[0] + "#" + urlencode(dict.fromkeys(("case", "filter", "sort"), TEXT)))
    expect(page.locator("#case-id")).to_have_text(TEXT)
    expect(page.locator("#case-lead")).to_have_text("The newest run does not have this case.")
    expect(page.locator("nav b")).to_have_text(TEXT)
    expect(page.locator("img")).to_have_count(0)


def test_many_runs_show_trends_and_the_night_of_each_change(visit, tmp_path):
    nights = [[passed("a", 2 if night < 2 else 1), passed("gone")] for night in range(5)]
    page = visit(write_nights(tmp_path, *nights, [passed("a", 1)]))
    expect(page.locator("#trends .main-svg .scatterlayer")).to_have_count(4)
    expect(page.locator("#trends")).to_contain_text("Compile time, CPU (cold, sharing the machine)")
    expect(page.locator("#summary .alert")).to_contain_text("lacks 1 of the previous run's cases")
    expect(page.locator("#table tbody td").last).to_have_text("2027-01-04")

    expect(page.locator("#night-2 .models")).to_have_text("a")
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


def test_the_first_screen_names_each_failure_and_opens_it(laptop):
    new, known = laptop.locator(".failing li").all()
    expect(new).to_contain_text("new fail_accuracy fresh Failing since 2027-01-05 17:39 (torch 2.3")
    expect(new).to_contain_text("Last passed 2027-01-04 17:39 (torch 2.2")
    expect(known).to_have_text("known old")
    expect(laptop.locator(".group")).to_be_in_viewport(ratio=1)
    known.locator("a").click()
    expect(laptop.locator("#case .since")).to_contain_text("Failing since 2027-01-03")
    expect(laptop.locator("#case .since")).to_contain_text("Expected: model_fail_to_load (no weights).")


def test_the_headline_is_where_the_trend_ends_and_labels_stand_under_their_points(laptop):
    plot = laptop.locator("#trends .plot").nth(1)
    assert plot.evaluate("plot => plot.data.at(-1).y.at(-1)") == pytest.approx(1.57, abs=0.01)
    expect(laptop.locator(".group > div").nth(2)).to_have_text(
        "speedup 1.57x -20.9% 2 cases + 2 carried over"
    )
    label = plot.locator(".xtick", has_text="2027-01-05").bounding_box()
    point = plot.locator(".trace").last.locator(".point").last.bounding_box()
    assert label["x"] + label["width"] / 2 == pytest.approx(point["x"] + point["width"] / 2, abs=2)


def test_a_link_a_reload_and_back_restore_the_view(laptop):
    models, dialog = laptop.locator(MODELS), laptop.locator("#case")
    laptop.locator("#filter").press_sequentially("pass")
    laptop.locator("#table th", has_text="speedup").click()
    laptop.click("nav >> text=Trends")
    models.first.click()
    assert laptop.url.endswith(f"#trends&filter=pass&sort=-speedup&case={key('quick')}")
    laptop.reload()
    expect(dialog).to_be_visible()
    expect(laptop.locator("#case-id")).to_have_text(key("quick"))
    expect(dialog.locator(".plot")).to_have_count(3)
    laptop.go_back()
    expect(dialog).to_be_hidden()
    expect(models).to_have_text(["quick", LONG])
    expect(laptop.locator("#filter")).to_have_value("pass")
    laptop.go_back()
    laptop.go_back()
    expect(models).to_have_text([LONG, "quick"])
    laptop.go_back()
    expect(models).to_have_count(5)
    expect(laptop.locator("#filter")).to_have_value("")


def test_details_lead_with_the_repro_and_close_in_three_ways(laptop):
    dialog = laptop.locator("#case")
    for close in (
        lambda: laptop.click("#close"),
        lambda: laptop.mouse.click(5, 5),
        lambda: laptop.keyboard.press("Escape"),
    ):
        laptop.locator(MODELS, has_text=LONG).click()
        expect(dialog.locator(".command")).to_be_in_viewport()
        dialog.locator(".terms").click()
        expect(laptop.locator("#close")).to_be_in_viewport(ratio=1)
        close()
        expect(dialog).to_be_hidden()
        expect(laptop).not_to_have_url(re.compile("case="))
    expect(dialog.locator("dt:text('pays back') + dd")).to_have_text("never")
    expect(dialog.locator("dd details:not([open]) pre")).to_have_text("90.0% large 10.0% small")


def test_a_log_opens_at_its_end_and_scrolls_back_to_its_start(laptop):
    laptop.locator(".failing a").first.click()
    log = laptop.locator("#case .log")
    assert log.inner_text().split("\n") == ["...", *(f"line {number}" for number in range(120, 200))]
    hidden = """log => {
      const [outer, inner] = [log, log.firstChild].map((item) => item.getBoundingClientRect());
      return { start: inner.top < outer.top, end: inner.bottom > outer.bottom };
    }"""
    assert log.evaluate(hidden) == {"start": True, "end": False}
    log.hover()
    laptop.mouse.wheel(0, -5000)
    laptop.wait_for_function(f"() => !({hidden})(document.querySelector('#case .log')).start")


def test_a_change_of_code_is_listed_under_its_night_and_its_case(laptop):
    laptop.click("#night-2 > summary >> text=code of 1 case")
    laptop.click("#night-2 .recoded summary")
    expect(laptop.locator("#night-2 .command")).to_contain_text("--code")
    laptop.click("#night-2 .recoded a")
    expect(laptop.locator("#case li").last).to_contain_text(
        "01-04 17:39 generated code changed, kernels 5 → 6"
    )


def test_the_table_fits_a_laptop_and_shows_why_a_case_failed(laptop):
    assert laptop.locator(".wide").evaluate("box => box.scrollWidth - box.clientWidth") == 0
    expect(laptop.locator("#table tr", has_text="3.4e+03").locator(".why")).to_have_text("far off")


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_badges_can_be_read(laptop, scheme):
    laptop.emulate_media(color_scheme=scheme)
    assert laptop.locator(".badge").evaluate_all(CONTRAST) >= 4.5


def test_a_phone_shows_every_figure_and_keeps_the_models_name(phone):
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    for figure in phone.locator(".group .big").all():
        box = figure.bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < 390
    last = phone.locator("#table tbody td").last
    last.scroll_into_view_if_needed()
    expect(last).to_be_in_viewport()
    expect(phone.locator(MODELS).last).to_be_in_viewport(ratio=1)


def test_a_swipe_over_a_chart_scrolls_the_page(phone):
    plot = phone.locator("#trends .plot").first
    plot.scroll_into_view_if_needed()
    box, top = plot.bounding_box(), phone.evaluate("scrollY")
    ranges = "plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]"
    before, session = plot.evaluate(ranges), phone.context.new_cdp_session(phone)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6, "touchEnd"]):
        points = [{"x": 200 + 3 * step, "y": box["y"] + 150 - 20 * step}] * (kind != "touchEnd")
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    phone.wait_for_function("top => scrollY > top + 50", arg=top)
    assert plot.evaluate(ranges) == before


def test_a_script_leads_with_advice_and_has_its_losses_in_its_details(visit, tmp_path):
    name, axes = (
        "train.py --lr 3e-4 --tag 'a&b #1 100%'",
        {"suite": "user", "is_script": True, "mode": "native"},
    )
    losses = {"eager_losses": (3, 2, 1), "compiled_losses": (3, 2.5, math.nan)}
    script = ScriptRun(mode="training", steps=3, parted_at=2, **losses)
    wrong = ended(name, "fail_accuracy", freezing=True, **axes).model_copy(update={"script": script})
    page = visit([write_run(tmp_path / "run", [wrong, passed(name, **axes)])])
    expect(page.locator("#advice b", has_text="compile it, for a speedup of 2.00x")).to_be_in_viewport()
    page.click(".failing a")
    page.reload()
    chart = page.locator("#case .losses")
    expect(chart).to_contain_text("they part at step 2")
    expect(chart).to_contain_text("The compiled loss is nan at step 3.")
    expect(page.locator("#case .advice")).to_have_count(0)
    page.click("#close")
    page.locator(MODELS).last.click()
    expect(page.locator("#case .advice")).to_be_visible()
