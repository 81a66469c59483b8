from playwright.sync_api import expect

from tests.support.conversations import answer, user
from tests.ui.test_dashboard import go


def test_the_dashboard_shows_the_time_saved_and_where_a_prompt_changed(launch, llama, visit):
    launcher = launch({"models": {"a": llama("One")}})
    talk = [user("word " * 400), answer("One"), user("more " * 200)]
    for messages in (talk, talk, [talk[0], answer("<b>Edited</b>"), talk[2]]):
        launcher.chat("a", messages=messages)
    page = visit(launcher.url)
    expect(page.get_by_text("Prefill saved")).to_be_visible()
    go(page, "Activity")
    expect(page.get_by_title("Cache miss: changed at turn 2")).to_have_count(1)
    page.goto(f"{launcher.url}/ui/#/activity/3")
    expect(page.locator("pre.diff .added").first).to_contain_text("<b>Edited")
