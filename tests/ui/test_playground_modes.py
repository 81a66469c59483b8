"""The playground's images, speech, transcription and reranking."""

from playwright.sync_api import expect

from tests.support import media_standin
from tests.support.audio_projector import write_audio_projector
from tests.ui.test_playground import playground, press


def enter(page, mode):
    page.locator(".modes").get_by_role("link", name=mode).click()
    expect(page.locator(".modes [aria-current]")).to_have_text(mode)


def converting(source, target):
    return media_standin.entry(capabilities={"in": [source], "out": [target]})


def test_stand_ins_draw_speak_and_rank_once_the_config_has_them(launch, visit):
    models = {"talker": media_standin.entry()}
    launcher = launch({"models": models})
    page = playground(visit, launcher)
    modes, results = page.locator(".modes a"), page.locator(".result")
    expect(modes).to_have_count(0)
    models |= {"painter": converting("text", "image"), "reader": converting("text", "audio")}
    models |= {"judge": media_standin.entry(capabilities={"reranker": True})}
    launcher.reload({"models": models})
    expect(modes).to_have_text(["Chat", "Images", "Speech", "Rerank"])
    expect(page.get_by_role("option")).to_have_text(["talker"])

    enter(page, "Images")
    press(page, "Generate")
    expect(page.get_by_role("alert")).to_have_text("Describe the image first.")
    page.get_by_label("Prompt").fill("A llama")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_label("Width").fill("128")
    page.get_by_role("button", name="Generate").dblclick()
    expect(results.get_by_role("img", name="A llama")).to_have_js_property("naturalWidth", 128)
    page.get_by_label("API").select_option("SD WebUI")
    page.get_by_label("Steps").fill("7")
    press(page, "Generate")
    expect(results.first.get_by_role("img")).to_have_js_property("naturalHeight", 7)
    expect(results.locator("strong")).to_have_text(["painter", "painter"])

    enter(page, "Speech")
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("reader")
    assert "reader" not in launcher.running()
    page.get_by_label("Text").fill("Hello")
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_have_text("no such voice")
    page.errors.clear()  # of that refusal
    press(page, "List voices")
    page.get_by_label("Listed by the server").select_option("bob")
    press(page, "Speak")
    expect(results.locator("audio")).to_have_js_property("duration", 2)
    with page.expect_download() as download:
        results.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == media_standin.silence(2)

    enter(page, "Rerank")
    page.get_by_label("Query").fill("cat")
    page.get_by_label("Documents").fill("dog\n\ncat cat\n<b>cat</b>")
    press(page, "Rank")
    expect(results.locator("td:last-child")).to_have_text(["cat cat", "<b>cat</b>", "dog"])

    launcher.stop()
    press(page, "Rank")
    expect(page.locator(".task").get_by_role("alert")).to_contain_text("cannot be reached")
    launch({"models": models}, port=launcher.port)
    expect(page.locator(".task").get_by_role("alert")).to_have_count(0)
    page.close()
    page.errors.clear()  # of the connections that were refused meanwhile


def test_a_real_server_transcribes_and_ranks_for_a_limited_key(launch, llama, visit, tmp_path):
    write_audio_projector(tmp_path / "projector")
    hears = {"in": ["text", "audio"], "out": ["text"]}
    ear = llama("I heard", " this.", flags=f"--mmproj {tmp_path}/projector", capabilities=hears)
    models = {"ear": ear, "judge": llama("One", flags="--reranking")}
    launcher = launch({"models": models, "apiKeys": [{"key": "a-guests-key", "admin": False}]})
    page = playground(visit, launcher, key="a-guests-key")
    enter(page, "Transcription")
    page.errors.clear()  # of what other pages may not show this key
    sound = {"name": "a.wav", "mimeType": "audio/wav", "buffer": media_standin.silence(1)}
    page.get_by_label("Sound file").set_input_files(sound)
    press(page, "Transcribe")
    expect(page.locator(".result")).to_contain_text("a.wavI heard this.")

    enter(page, "Rerank")
    expect(page.get_by_role("option")).to_have_text(["judge"])
    page.get_by_label("Query").fill("cat")
    page.get_by_label("Documents").fill("dog\ncat")
    press(page, "Rank")
    expect(page.locator(".result tbody tr")).to_have_count(2)
    assert all(map(float, page.locator(".result td:nth-child(2)").all_inner_texts()))
