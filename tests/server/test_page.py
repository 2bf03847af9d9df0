"""The pages, in a real browser."""

import json
import shutil

import pytest

from tests.server.conftest import KEY
from tests.server.every_kind import CONTEXT, SENTENCE

playwright = pytest.importorskip("playwright.sync_api", reason="The page's tests need the package playwright.")
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(BROWSER is None, reason="The page's tests need chromium on PATH.")]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, server):
    """Fails a test whose page throws, breaks its own security policy, or asks another host for anything."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    page.goto(server.url)
    page.wait_for_selector("section")
    yield page
    page.close()
    assert not faults


def fill(page, **fields):
    for name, text in fields.items():
        page.fill(f"[name={name}]", text)
    page.wait_for_selector("#answers[aria-busy=false]", state="attached")


def shown(page, task, selector):
    card = page.locator("section", has=page.get_by_role("heading", name=task, exact=True))
    return card.locator(selector).all_text_contents()


def test_every_kind_of_task_is_drawn_with_the_servers_answer(page, server):
    given = {"text": SENTENCE, "text_b": "homes", "question": "where?", "context": CONTEXT}
    fill(page, **given, choices="tea\nsoup")
    [said] = server.post({"inputs": [given | {"choices": ["tea", "soup"]}]})[1]["predictions"]
    assert shown(page, "nested", "mark > *") == ["in Oslo", "place", "Oslo", "city"]
    assert shown(page, "links", "td")[:3] == ["Ada", "home", "Oslo"]
    assert shown(page, "quiz", ".chosen .name") == [["tea", "soup"][said["quiz"]["choice"]]]
    assert shown(page, "stems", "td:nth-child(3)") == said["stems"]["lemmas"] and "live" in said["stems"]["lemmas"]
    assert shown(page, "search", "p")[0].startswith(f"{said['search']['vector'][0]:.3f}")
    assert not page.locator(".idle").count() and not page.is_visible("#key")
    assert shown(page, "topic", ".chosen .name") == ["<b>people</b>"]
    assert sorted(shown(page, "moods", ".chosen .name")) == ["calm", "glad"]
    assert float(*shown(page, "stars", ".value")) == pytest.approx(said["stars"]["value"], abs=1e-3)
    assert shown(page, "relevance", ".share") == [f"{said['relevance']['score']:.1%}"]
    assert shown(page, "syntax", "td:nth-child(3)") == said["syntax"]["relations"]
    assert shown(page, "syntax", "td bdi") == [SENTENCE.split()[head - 1] for head in said["syntax"]["heads"] if head]
    assert json.loads(*shown(page, "witness", "> pre")) == {"echo": SENTENCE}
    # Each of these spans comes after an emoji, which JavaScript counts twice.
    assert shown(page, "names", "mark > *") == ["Ada", "person", "Oslo", "city"]
    assert shown(page, "qa", "mark") == ["Oslo"] and shown(page, "qa", ".passage") == [CONTEXT]

    fill(page, text="🍲 the soup was [MASK]")
    [said] = server.post({"inputs": ["🍲 the soup was [MASK]"], "top_k": 3})[1]["predictions"]
    tokens = [one["token"] for one in said["gaps"]["masks"][0]["top_k"]]
    assert shown(page, "gaps", "mark > *") == ["[MASK]", tokens[0]] and shown(page, "gaps", ".name") == tokens


def test_a_text_that_was_cut_gets_a_note(page):
    fill(page, text=" ".join(["zqx" * 30] * 4))  # few words, of many tokens each
    assert "too long for topic" in page.inner_text("#notes")
    fill(page, text="soup")
    assert not page.is_visible("#notes")


def test_the_page_asks_for_the_servers_key(browser, guarded):
    page = browser.new_page()
    page.goto(guarded.url)
    fill(page, text=SENTENCE)
    assert "API key is missing or wrong" in page.inner_text("[role=alert]")
    page.fill("#key input", KEY)
    fill(page)
    assert shown(page, "topic", ".chosen .name") == ["<b>people</b>"]
    page.close()


def test_a_task_says_what_it_still_needs(page):
    fill(page, text=SENTENCE, question="where?")
    assert page.locator(".idle p").all_text_contents() == [
        "Needs a second text.",
        "Needs a context.",
        "Needs the choices.",
    ]


def test_only_the_fields_that_some_task_needs_are_offered(page, server):
    health = server.get("/health")[1] | {"tasks": ["topic"], "needs": {"topic": ["text"]}}
    page.route("**/health", lambda route: route.fulfill(json=health))
    page.reload()
    page.wait_for_selector("section")
    assert [field.get_attribute("name") for field in page.locator("textarea:visible").all()] == ["text"]


def test_a_text_with_markup_stays_text(page):
    text = "<img src=x onerror=\"document.title='ran'\"> &amp; </p><h1>Oslo</h1>"
    fill(page, text=text, question=text, context=text)
    assert page.locator("main img, main h1").count() == 0 and page.title() == "multihead"
    assert shown(page, "gaps", ".note") and json.loads(*shown(page, "witness", "pre")) == {"echo": text}
    page.locator("mark small").evaluate_all("labels => labels.forEach(label => label.remove())")
    assert shown(page, "names", ".passage") == [text]


def test_the_usual_keys_with_other_things_under_them_are_shown_as_json(page):
    odd = {"topic": {"label": {"a": 1}, "score": 7}, "stars": {"value": "high"}, "moods": {"score": 0.5, "why": "so"}}
    page.route("**/predict", lambda route: route.fulfill(json={"predictions": [odd]}))
    fill(page, text="a")
    assert {task: json.loads(*shown(page, task, "> pre")) for task in odd} == odd


def test_a_refusal_replaces_the_answers_until_the_next_good_one(page):
    fill(page, text="a " * 9_001)
    assert "the limit is 18,000" in page.get_by_role("alert").inner_text() and page.locator("section").count() == 0
    fill(page, text="soup")
    assert page.locator("[role=alert]").is_hidden() and shown(page, "topic", ".chosen")
