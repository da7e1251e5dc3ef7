"""JUnit, the job summary and the HTML page, with hostile text wherever a user's text can be."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from saving import save

from magi_fuzz.report import drawing

HOSTILE = (
    "</pre></details>]]><script>window.hacked=1</script><img src=x>\x1b[2J\x00\ud800\n```\n# [a](b) @all {{ 7*7 }}"
)
PASSES = f"""
import planted

def run(graph):
    if len(graph.nodes) < 0:
        print("<b>never</b>")
    planted.dtype(graph)

def raises(graph):
    raise ValueError({HOSTILE!r})
"""
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
FLAGS = "--stage dynamo --backend eager --workers 1 --seed 1 --cases 100 --max-findings 1"


def assert_is_only_text(markdown):
    html = MarkdownIt().render(markdown)
    assert set(re.findall(r"<(\w+)", html)) <= {"h2", "h3", "p", "pre", "code", "ul", "li"}
    assert "window.hacked" in html


def test_a_run_as_junit_and_as_a_job_summary(project, command, monkeypatch):
    (project / "mine.py").write_text(PASSES)
    (project / "step.md").write_text("An earlier step.\n\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project / "step.md"))
    result = command(f"run --pass mine.py:raises {FLAGS} --junit out/junit.xml --markdown job.md")
    suite = ElementTree.parse(project / "out/junit.xml").find("testsuite")
    assert (result.code, suite.get("failures"), suite.get("errors")) == (1, "1", "0")
    assert "def program(" in suite.find("testcase/failure").text
    assert "<script>" in suite.find("testcase/failure").get("message")
    assert "\x1b" not in result.out
    assert_is_only_text(markdown := (project / "job.md").read_text())
    assert (project / "step.md").read_text() == f"An earlier step.\n\n{markdown}\n"
    (script,) = (project / "corpus").rglob("*.py")
    assert all(line.startswith("#") for line in script.read_text().splitlines() if "hacked" in line)
    compile(script.read_text(), script, "exec")


def test_a_run_that_tests_nothing_is_no_green_junit(project, command):
    assert command(f"run --pass planted.py:idle {FLAGS} --cases 5 --junit junit.xml").code == 3
    assert ElementTree.parse(project / "junit.xml").find("testsuite/testcase/error") is not None


def test_a_replay_as_junit_and_as_a_job_summary(project, command):
    save(project, "value", "new", 1, actual=HOSTILE)
    save(project, "sound", "fixed", 2)
    save(project, "value", "ignored", 3, note=HOSTILE)
    (project / "corpus/cut.json").write_text("{")
    assert command("replay --junit junit.xml --markdown job.md").code == 2
    suite = ElementTree.parse(project / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert_is_only_text((project / "job.md").read_text())


def test_boxes_never_overlap_and_a_write_keeps_its_place():
    boxes = drawing.parse("def f(x, y):\n a = x.item()\n b = x.add_(1)\n c = y + 1\n d = y.cos()\n return a, c, d")
    drawing.draw(boxes)
    assert [box.row for box in boxes] == [0, 0, 1, 2, 3, 3, 4]
    assert abs(boxes[4].x - boxes[5].x) > (boxes[4].width + boxes[5].width) / 2
    assert drawing.parse("graph():\n    %x : [num_users=1]") is None


def test_a_file_that_is_no_summary_is_named(project, command):
    (project / "other.json").write_text('{"format": 1}')
    result = command("report other.json")
    assert (result.code, "other.json: it is not a summary" in result.err) == (2, True)


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=[f"--{flag}" for flag in QUIET.split()])
        yield launched.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
        launched.close()


def test_the_page_in_a_browser(project, command, browser):
    (project / "mine.py").write_text(PASSES)
    for seed in (1, 2):
        command(f"run --pass mine.py:run {FLAGS} --seed {seed} --json summary.json")
    (finding,) = json.loads((project / "summary.json").read_text())["findings"]
    save(project, "value", "known", 1, note=HOSTILE, title=HOSTILE, expected=HOSTILE)
    assert command("report --out page.html").code == 0

    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto((project / "page.html").as_uri())
    card = page.locator(".card", has_text=f"dtype {finding['id']}")
    assert page.locator("h1").inner_text() == "1 finding to look at"
    assert page.locator("h3").first.inner_text().startswith("mine.py:run, the rewrite at planted.py:")
    assert [text.split()[0] for text in card.locator(".before .only text").all_text_contents()] == ["neg"]
    assert "double()" in card.locator(".after .only text").last.text_content()
    assert card.locator(".values mark").all_inner_texts() == ["float32", "float64"]
    assert 'print("<b>never</b>")' in page.locator(".unreached").first.text_content()
    assert page.locator(".chart").count() == 4
    card.get_by_role("button").first.click()
    card.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").startswith("def program(x):\n    return -x")

    page.get_by_role("link", name="value 000001").click()
    assert "<script>window.hacked=1</script>" in page.locator(".note").inner_text()
    assert (page.evaluate("window.hacked"), page.locator("img, script").count()) == (None, 1)
    assert (requests, complaints) == ([(project / "page.html").as_uri()], [])

    (project / "mine.py").write_text("# edited\n" + PASSES)
    command("report summary.json --budget 0.001")
    assert "The file has changed since the run" in (project / "magi-fuzz-report.html").read_text()
