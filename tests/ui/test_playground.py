"""The playground's chat. The stand-in `echo` repeats each message, at a pace that the test sets."""

import base64
import json
import random
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.support import media_standin
from tests.support.conversations import CALL_PIECES, PEEK
from tests.support.harness import OFFLINE_BROWSER, eventually, standin
from tests.support.projector import picture, write_projector

PHONE = {"width": 375, "height": 700}
BITMAP = base64.b64decode(picture(90)["image_url"]["url"].partition(",")[2])
STORED = """async () => {
    const store = await import("./playground/store.js");
    const all = await Promise.all((await store.list()).map(({ id }) => store.read(id)));
    return all.map(({ turns }) => turns.sort((a, b) => a.order - b.order).map((it) => it.text));
}"""


@pytest.fixture
def echo(launch):
    return launch({"models": {"echo": media_standin.entry()}})


def playground(visit, launcher, **options):
    page = visit(launcher.url, **options)
    page.get_by_role("link", name="Playground").click()
    expect(page.get_by_label("Model")).not_to_have_value("")
    return page


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def begin(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")
    expect(page.get_by_label("Message")).to_have_value("")
    return page.locator(".turn").last


def say(page, text):
    """Returns the reply's card, once the reply has ended."""
    reply = begin(page, text)
    expect(reply).to_have_attribute("aria-busy", "false")
    return reply


def attach(page, data=BITMAP):
    file = {"name": "a.bmp", "mimeType": "image/bmp", "buffer": data}
    page.get_by_label("Attach images").set_input_files(file)


def expect_said(page, *texts):
    expect(page.locator(".said")).to_have_text([*texts])


def await_stored(page, *conversations):
    eventually(lambda: page.evaluate(STORED) == [*conversations])


def test_conversations_outlive_a_reload_and_each_can_be_deleted(launch, llama, visit, tmp_path):
    launcher = launch({"models": {"a": llama("One"), "b": llama("Two")}})
    page = playground(visit, launcher)
    page.get_by_label("Model").select_option("b")
    page.get_by_text("System prompt and tools").click()
    page.get_by_label("System prompt").fill("Be brief.")
    (tmp_path / "a.bmp").write_bytes(BITMAP + bytes(4 << 20))  # This would overfill localStorage.
    page.get_by_label("Attach images").set_input_files(tmp_path / "a.bmp")
    say(page, "First")
    press(page, "New chat")
    expect_said(page)
    say(page, "Second")
    await_stored(page, ["Second", "Two"], ["First", "Two"])

    page.reload()
    expect_said(page, "Second", "Two")
    page.get_by_role("link", name="First").click()
    expect(page.locator(".turn img")).to_have_js_property("naturalWidth", 32)
    expect(page.get_by_label("Model")).to_have_value("b")
    say(page, "Third")
    assert re.search("Be brief.*First.*Two.*Third", launcher.prompt("b"), re.DOTALL)

    page.once("dialog", lambda it: it.accept())
    press(page, "Delete the conversation First")
    expect_said(page)
    await_stored(page, ["Second", "Two"])


def test_two_tabs_keep_each_others_turns(echo, visit):
    first = playground(visit, echo)
    say(first, "One")
    second = first.context.new_page()
    second.goto(first.url)
    expect(begin(first, "Two\n[wait]\nends")).to_contain_text("Two")
    expect(second.locator(".turn").last).to_contain_text("another tab is still receiving it")
    say(second, "Three")
    echo.post("/upstream/echo/go-on", {})
    both = ["One", "One", "Two\n[wait]\nends", "Two\nends", "Three", "Three"]
    await_stored(first, both)
    for page in (first, second):
        expect_said(page, *both)

    press(second, "New chat")
    expect_said(second)
    say(second, "Apart")
    begin(first, "Doomed\n[wait]")
    second.once("dialog", lambda it: it.accept())
    press(second, "Delete the conversation One")
    expect_said(first)
    eventually(lambda: not echo.in_flight())
    await_stored(first, ["Apart", "Apart"])


def test_a_failure_to_save_is_said_until_a_save_works(echo, visit):
    page = playground(visit, echo)
    tools = page.context.new_cdp_session(page)
    tools.send("Storage.overrideQuotaForOrigin", {"origin": echo.url, "quotaSize": 1})
    say(page, "One")
    expect(page.get_by_role("alert")).to_contain_text("not saved")
    expect(page.get_by_role("alert")).to_contain_text("storage is full")
    tools.send("Storage.overrideQuotaForOrigin", {"origin": echo.url})
    say(page, "Two")
    expect(page.get_by_role("alert")).to_have_count(0)
    await_stored(page, ["One", "One", "Two", "Two"])


def test_a_long_paste_can_be_edited_and_any_turn_deleted_or_tried_again(launch, llama, visit):
    launcher = launch({"models": {"a": llama("One", flags="-c 512"), "b": llama("Two")}})
    page = playground(visit, launcher)
    turns = page.locator(".turn")
    expect(say(page, "long " * 400)).to_contain_text("Edit or delete a long message")
    press(turns.first, "Edit")
    page.get_by_label("Edited text").fill("Short")
    press(page, "Save and ask")
    expect_said(page, "Short", "One")
    expect(page.get_by_role("alert")).to_have_count(0)

    say(page, "long " * 400)
    press(turns.nth(2), "Delete")
    expect_said(page, "Short", "One")
    say(page, "Later")
    assert "long" not in launcher.prompt("a")

    page.get_by_label("Model").select_option("b")
    press(turns.nth(1), "Try again")
    expect_said(page, "Short", "Two", "Later", "One")
    expect(page.locator(".who strong")).to_have_text(["You", "b", "You", "a"])
    assert "Later" not in launcher.prompt("b")
    press(page, "Undo")
    await_stored(page, ["Short", "One", "Later", "One"])
    page.errors.clear()  # of the requests that were too long


def test_a_reply_that_did_not_end_well_says_how_it_ended(launch, llama, visit):
    cut = llama("One", " two", " three", filters={"setParams": {"max_tokens": 2}})
    launcher = launch({"models": {"echo": media_standin.entry(), "short": cut, "silent": llama()}})
    page = playground(visit, launcher)
    expect(begin(page, "Half\n[wait]").locator(".markdown")).to_have_text("Half")
    press(page, "Stop")
    expect(begin(page, "Left\n[wait]").locator(".markdown")).to_have_text("Left")
    eventually(lambda: page.evaluate(STORED)[0][-1] == "Left\n")
    page.reload()
    expect(page.get_by_role("option", name="short")).to_be_attached()
    say(page, "Gone\n[vanish]")
    say(page, "Dead\n[die]")
    for name in ("short", "silent"):
        page.get_by_label("Model").select_option(name)
        say(page, "Hi")
    marks = ["^Stopped", "^(Unfinished|Broken off)", "^Broken off", "^Broken off", "^Cut off"]
    expect(page.locator(".mark")).to_have_text([*map(re.compile, marks), "The model said nothing."])
    expect(page.locator(".markdown")).to_have_text(["Half", "Left", "Gone", "Dead", "One two", ""])


def test_a_double_click_on_send_stops_nothing_and_the_reader_may_scroll_up(echo, visit):
    page = playground(visit, echo, viewport=PHONE)
    lines = "line\n" * 80
    page.get_by_label("Message").fill(f"{lines}one\n[wait]\n{lines}two\n[wait]\n{lines}three")
    page.get_by_role("button", name="Send").dblclick()
    reply = page.locator(".turn.assistant")
    expect(reply).to_contain_text("one")
    expect(reply.get_by_role("button", name="Raw")).to_be_in_viewport()

    end = page.evaluate("scrollY")
    page.evaluate("scrollBy(0, -20)")
    echo.post("/upstream/echo/go-on", {})
    expect(reply).to_contain_text("two")
    assert page.evaluate("scrollY") == end - 20
    expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()

    press(page, "↓ Latest")
    echo.post("/upstream/echo/go-on", {})
    expect(reply).to_contain_text("three")
    expect(reply.get_by_role("button", name="Raw")).to_be_in_viewport()
    expect(reply).to_have_attribute("aria-busy", "false")
    expect(page.locator(".mark")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_result_names_its_call_and_is_not_sent_without_it(launch, llama, visit):
    launcher = launch({"models": {"a": llama(*CALL_PIECES)}})
    page = playground(visit, launcher)
    page.get_by_text("System prompt and tools").click()
    page.get_by_label("Tools, as JSON").fill("[")
    page.get_by_label("Message").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The tools are not JSON")
    page.get_by_label("Tools, as JSON").fill(json.dumps([PEEK]))
    expect(page.get_by_role("alert")).to_have_count(0)

    call_id = say(page, "Look").locator(".call code").inner_text()
    say(page, "Its contents")
    expect(page.locator(".turn.tool .who")).to_have_text(f"Result of peek{call_id}")
    assert "Its contents" in launcher.prompt("a")
    press(page.locator(".turn").nth(1), "Delete")
    expect(page.locator(".turn.tool")).to_contain_text("a call that is gone")
    press(page.locator(".turn").last, "Try again")
    eventually(lambda: "Its contents" not in launcher.prompt("a"))


def test_an_image_that_never_reached_the_model_is_marked(launch, llama, visit, tmp_path):
    write_projector(tmp_path / "projector")
    models = {
        "blind": llama("One"),
        "early": llama("One", sendLoadingState=True),  # Its headers leave before any fixup runs.
        "seeing": llama("One", flags=f"--mmproj {tmp_path}/projector"),
    }
    launcher = launch({"models": models})
    page = playground(visit, launcher)
    attach(page)
    for name in ("blind", "early"):
        page.get_by_label("Model").select_option(name)
        expect(say(page, "Look").locator(".mark")).to_contain_text("this model cannot see")
        assert "[image omitted" in launcher.prompt(name)
    expect(page.get_by_text("Reasoning")).to_have_count(0)

    page.get_by_label("Model").select_option("seeing")
    expect(say(page, "Look").locator(".mark")).to_have_count(0)
    assert "[image omitted" not in launcher.prompt("seeing")
    attach(page, b"no picture")
    expect(say(page, "Look").locator(".mark")).to_contain_text("could not be read")
    assert "[image omitted" in launcher.prompt("seeing")


def test_only_chat_models_are_offered_and_the_choice_never_changes_in_silence(launch, llama, visit):
    others = {"embedder": llama(flags="--embeddings"), "judge": llama(flags="--reranking")}
    config = {
        "models": {"a": standin("a"), "b": standin("b"), **others},
        "selectors": {"any-embedder": {"strategy": "warm", "targets": ["embedder"]}},
        "profiles": {"work": {"pins": {"vectors": "embedder", "b": "a"}}},
        "defaultModel": "a",
    }
    launcher = launch(config)
    page = playground(visit, launcher)
    menu = page.get_by_label("Model")
    menu.select_option("b")
    launcher.chat("a")
    expect(menu.locator("optgroup[label=Loaded]")).to_have_text("a")
    page.reload()
    expect(menu.get_by_role("option")).to_have_text(["a", "b"])
    expect(menu).to_have_value("b")

    launcher.request("PUT", "/api/profiles/active", {"name": "work"})
    expect(say(page, "Hi").locator(".who")).to_have_text("a, asked for as b")
    page.reload()
    expect(menu.get_by_role("option")).to_have_text(["a", "b"])

    launcher.reload({"models": {"a": standin("a")}, "defaultModel": "a"})
    expect(page.get_by_role("alert")).to_contain_text("b is no longer offered")
    page.get_by_label("Message").fill("Kept")
    press(page, "Send")
    expect(menu).to_have_value("b")
    expect(page.get_by_label("Message")).to_have_value("Kept")
    launcher.reload(config)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".turn")).to_have_count(2)


def test_a_reply_is_shown_and_copied_as_written_even_on_plain_http(echo, chromium):
    names = "--host-resolver-rules=MAP box.lan 127.0.0.1"
    program = shutil.which("chromium")
    with chromium.browser_type.launch(
        executable_path=program, args=[*OFFLINE_BROWSER, names]
    ) as it:
        page = it.new_page()
        page.goto(f"http://box.lan:{echo.port}/ui/#/playground")
        expect(page.get_by_label("Model")).to_have_value("echo")
        assert page.evaluate("navigator.clipboard") is None
        written = "**Note**\n2*3*4\n  __init__.py"
        reply = say(page, written)
        assert reply.locator(".said").inner_text() == "Note\n2*3*4\n  __init__.py"
        press(reply, "Raw")
        assert reply.locator(".said").inner_text() == written
        press(reply, "Copy")
        expect(reply.get_by_role("button", name="Copied")).to_be_visible()
        page.get_by_label("Message").press("Control+V")
        expect(page.get_by_label("Message")).to_have_value(written)


RENDER = """async (texts) => {
    const [{ h }, { markdown }] = [await import("./dom.js"), await import("./markdown.js")];
    return texts.map((text) => {
        const shown = document.body.appendChild(h("div.markdown", {}, markdown(text)));
        const tags = [...shown.querySelectorAll(":not(p, div, span, li)")];
        const result = [shown.innerText, tags.map((it) => it.localName)];
        shown.remove();
        return result;
    });
}"""
AS_WRITTEN = [
    *("2*3*4", "2**3**4", "a*b + c*d", "(a+b)*(c+d)*(e)", "2 * 3 * 4", "f(*args,**kwargs)"),
    *("__init__.py", "__init__", 'if __name__ == "__main__":', "_private_name_", "x_1 + y_2"),
    *(
        "*.py,*.js",
        "*.tar.*",
        "src/**/*.js and lib/**/*.ts",
        "/*note*/",
        "int *a,*b;",
        "~5~ ~/a:~/b",
    ),
    *(r"C:\Users\*\.ssh", r"\\host\share", r"\(x\_1\) \[y\]", "make \\\n  all", "a\n  b\nc"),
    *("&lt; &amp; &#65;", "a<br>b", "<T> <!-- c -->", "a[i][j]", "f[0](x)", "[note]: important"),
    *(">= 5", ">>> 1 + 1", ">" * 9000, "#", "# C #", "Title\n=====", "```", "*"),
    "| a |\n|---|\n| b | lost |",
]
RENDERED = {
    "**Bold**, *it*, _it_ and ~~gone~~.": ("Bold, it, it and gone.", "strong em em del"),
    '(**a**) "**b**" **c:** d **e**\'s': ('(a) "b" c: d e\'s', "strong " * 4),
    "***both*** **`code`** 这是**重点**内容": (
        "both code 这是重点内容",
        "em strong strong code strong",
    ),
    "## Title\n> `a*b*`\n\n---": ("Title a*b*", "strong blockquote code hr"),
    "3. a\n7) b\n7) c": ("3. a 7) b 7) c", "ol ol"),
    "+ new\n- old\n* [x] done": ("+ new - old • [x] done", "ul ul ul"),
    "```py\n*a*\n```": ("py *a*", "figure figcaption pre"),
    '[a](http://127.0.0.1:1/ "b")': ("a (b)", "a"),
    "| a |\n|---|\n| **b**<br>c |": ("a b c", "table thead tr th tbody tr td strong"),
}
SCRAPS = [*"*_~`#>|-+\\[]()<&!:=\n\n\n    ", "**", "```", "1. ", "- ", "|-|\n", "<a>", "[x] ", "\t"]


def test_markdown_renders_and_drops_none_of_the_models_characters(launch, visit):
    page = visit(launch({"models": {}}).url)
    assert [text.rstrip() for text, _ in page.evaluate(RENDER, AS_WRITTEN)] == AS_WRITTEN
    shown = [(text.split(), tags) for text, tags in page.evaluate(RENDER, [*RENDERED])]
    assert shown == [(text.split(), tags.split()) for text, tags in RENDERED.values()]

    pick = random.Random(0).choices
    jumbles = ["".join(pick([*SCRAPS, *"abcdefg23"], k=25)) for _ in range(3000)]
    for written, (text, _) in zip(jumbles, page.evaluate(RENDER, jumbles), strict=True):
        assert re.findall("[a-z0-9]", text) == re.findall("[a-z0-9]", written), written
