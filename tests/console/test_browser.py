"""Each page's main task, in real Chromium, against a real worker."""

import contextlib
import re

import pytest

from hibernate.testing.harness.polling import eventually
from support.console import CUSTOMER, EMAIL, call_of
from support.servers import require
from support.site import reaches, stop

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<script>ran=1</script><img src=x onerror='ran=1'>\"><b id=planted>[x](javascript:ran=1){{7*7}}"


@pytest.fixture
def open_page(console):
    """Log in with the keyboard alone. No page may then raise, or ask another host for anything."""
    faults = []
    with contextlib.ExitStack() as lifetime:
        driver = lifetime.enter_context(playwright.sync_playwright())
        browser = driver.chromium.launch(executable_path=require("chromium"), args=QUIET)
        lifetime.callback(browser.close)

        def open_page(role, path="/", **options):
            page = browser.new_context(base_url=console.url, **options).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on(
                "dialog",
                lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog),
            )
            page.on(
                "console", lambda message: "Content Security" in message.text and faults.append(message.text)
            )
            page.on(
                "request", lambda request: request.url.startswith(console.url) or faults.append(request.url)
            )
            page.goto(path)
            page.get_by_label("Token").press_sequentially(console.token(role, name=role))
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Log out")).to_be_visible()
            return page

        yield open_page
    assert faults == []


def press(scope, name, role="button"):
    scope.get_by_role(role, name=name, exact=True).first.click()


def test_the_overview_leads_to_sleepers_and_the_list_acts_on_what_it_previewed(console, open_page):
    page = open_page("operate")
    expect(page.get_by_text("No agent is asleep")).to_be_visible()
    cases = [console.start("dispute", CUSTOMER, 50, tags={"customer": EMAIL}) for _ in range(2)]
    other = console.start("dispute", CUSTOMER, 50, id="a/b ü")
    console.start("sleeper")
    site = page.get_by_role("link", name=re.compile(r'3\s+answer = await hibernate.receive\("confirm"\)'))
    site.click()  # It has come with no reload.
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(3)
    page.get_by_label("Add a tag").fill(f"customer={EMAIL}")
    page.get_by_label("Older than").fill("soon")
    press(page, "Filter")
    expect(page.get_by_text("A duration is a number")).to_be_visible()
    page.get_by_label("Older than").fill("")
    press(page, "Filter")
    expect(rows).to_have_count(2)
    page.reload()
    expect(page.get_by_role("link", name="tag customer=<EMAIL_1>")).to_be_visible()
    assert rows.count() == 2 and "zorka" not in page.url

    page.get_by_text("Act on many").click()
    page.get_by_label("Action").select_option("cancel")
    press(page, "Preview")
    expect(page.get_by_role("heading", name="Cancel 2 agents?")).to_be_visible()
    late = console.start("dispute", CUSTOMER, 50, tags={"customer": EMAIL})
    press(page, "Cancel 2 agents")
    expect(page.get_by_role("heading", name="Cancelled 2 agents")).to_be_visible()
    for case in cases:
        reaches(case, "cancelled")
    assert late.status().state == other.status().state == "hibernated"

    page.keyboard.type("/")
    page.keyboard.type("a/b ü\n")
    expect(page).to_have_url(f"{console.url}/agents/{other.ref}")


def test_the_inbox_works_on_a_phone_and_no_card_moves(console, open_page):
    first, second, third = (console.start("dispute", CUSTOMER, cents) for cents in (500, 600, 700))
    asking = console.start("doubter", CUSTOMER, until="needs_attention")
    unsure = console.start("dispute", CUSTOMER, 13, until="needs_attention")
    page = open_page(
        "operate", "/inbox", viewport={"width": 360, "height": 740}, is_mobile=True, color_scheme="dark"
    )
    cards = page.locator("article")
    expect(cards).to_have_count(5)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    card = cards.filter(has_text=re.compile(r"cents\s*600"))
    card.get_by_label("Reason").fill("Checked")
    card.get_by_label("Reason").press("Enter")  # This must not approve it.
    place = card.bounding_box()
    first.deny(call_of(first), by="someone else")
    expect(cards.first).to_have_class(re.compile("gone"))
    assert card.bounding_box() == place and second.status().pending_calls[0].needs_approval
    press(card, "Approve")
    expect(cards).to_have_count(3)
    press(cards.first, "Deny")
    expect(cards).to_have_count(2)
    expect(cards.first).to_contain_text("Which account is <NAME_1>'s?")
    cards.first.get_by_label("Your answer").fill("The older one")
    press(cards.first, "Send the answer")
    expect(cards).to_have_count(1)
    page.get_by_label("What happened").select_option("json")
    page.get_by_label("Its result or error").fill('"re_1"')
    press(page, "Send the answer")
    expect(page.get_by_text("Nothing needs a person")).to_be_visible()

    assert (
        asking.result(timeout=60) == "The older one"
        and "denied by operate" in reaches(third, "failed").reason
    )
    eventually(lambda: second.status().waiting_for == unsure.status().waiting_for == ["confirm"])
    assert sorted(console.site.ledger) == ["refund 13", "refund 600"]
    assert [one.details["reason"] for one in second.audit() if one.event == "approved"] == ["Checked"]


def test_one_agent_is_read_rolled_back_forked_signalled_and_revealed(console, open_page):
    case = console.start("dispute", CUSTOMER, 50)
    page = open_page("admin", f"/agents/{case.ref}")
    main = page.locator("main")
    for text in ("It waits for confirm", 'while await confirmed() == "again":', "<EMAIL_1>", "Published"):
        expect(main).to_contain_text(text)
    press(page, "Timeline", "link")
    expect(main).to_contain_text(
        re.compile(r'look_up\(customer=.*"plan": "pro"}\s*read · 1 attempt · \d+ ms', re.S)
    )
    expect(main).to_contain_text(re.compile(r'refund\(email="<EMAIL_1>", cents=50\)\s*→ "paid to <EMAIL>"'))
    press(page, "Checkpoints", "link")
    press(page, "What changed", "link")
    expect(page.locator(".added").first).to_contain_text("await confirmed()")

    for count, action in enumerate(("Fork", "Roll back"), 2):
        page.goto(f"/agents/{case.ref}/checkpoints")
        press(page.get_by_role("row").filter(has_text="opened for"), f"{action}…", "link")
        expect(main).to_contain_text(re.compile(r"This crosses 1 effect.*refund\(", re.S))
        page.get_by_label("I accept").check()
        press(page, action)
        expect(page.get_by_role("status")).to_be_visible()
        assert (case.ref in page.url) == (action != "Fork")
        eventually(lambda count=count: console.site.ledger == ["refund 50"] * count)

    press(page, "Actions", "link")
    form = page.locator("form", has_text="Send a signal")
    form.get_by_label("Signal's name").fill("confirm")
    form.get_by_label("Value").fill("yes")
    press(page, "Send the signal")
    expect(form.get_by_role("alert")).to_contain_text("double quotes")
    form.get_by_label("Value").fill('"yes"')
    press(page, "Send the signal")
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    assert EMAIL not in page.content()
    press(page, "Reveal")
    expect(main).to_contain_text(EMAIL)
    assert [one.by for one in case.audit() if one.event == "reveal"] == ["admin"]


def test_an_agent_is_started_asked_paused_and_retried(console, open_page):
    page = open_page("operate", "/agents")
    press(page, "Start an agent", "link")
    page.get_by_label("Agent", exact=True).fill("counter")
    page.get_by_label("Arguments, as a JSON list").fill('[{"full_name": "Ada Byron"}]')
    press(page, "Start")
    press(page, "Actions", "link")
    page.get_by_label("Request's name").fill("add")
    page.locator("form", has_text="Request's name").get_by_label("Value").fill("7")
    press(page, "Ask, and wait for the reply")
    expect(page.locator("main")).to_contain_text('{"total": 7, "by": "<NAME>"}')
    for action, state in (("Pause", "paused"), ("Resume", "hibernated")):
        press(page, action)
        expect(page.get_by_role("heading", level=1)).to_contain_text(state)

    broken = console.start("breaker", CUSTOMER, until="failed")
    page.goto(f"/agents/{broken.ref}")
    expect(page.locator("main")).to_contain_text(re.compile("Fix the cause and retry.*KeyError", re.S))
    (console.site.folder / "mended").touch()
    press(page, "Retry")
    expect(page.get_by_role("heading", level=1)).to_contain_text("completed")
    assert broken.result(timeout=60) == "mended"


def test_schedules_rules_and_an_erasure(console, open_page):
    client, case = console.site.client, console.start("dispute", CUSTOMER, 50)
    page = open_page("admin", "/schedules")
    for title, button, fields in (
        (
            "Add a schedule",
            "Save the schedule",
            {"Id": "weekly", "Agent": "sleeper", "Cron line": "0 9 1 1 *"},
        ),
        (
            "Add a nightly rule",
            "Save the rule",
            {"Hours": "22:00-06:00", "Time zone": "UTC", "Agent": "other"},
        ),
    ):
        (part := page.locator("details", has_text=title)).get_by_text(title).click()
        for label, text in fields.items():
            part.get_by_label(label, exact=True).fill(text)
        press(page, button)
        expect(page.get_by_role("cell", name=fields["Agent"])).to_be_visible()
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert ([one.paused for one in client.schedules()], len(client.list_nightly())) == ([True], 1)
    for gone in ("No schedules", "No nightly rules"):
        press(page, "Remove")
        expect(page.get_by_text(gone)).to_be_visible()

    press(page, "Erasure", "link")
    page.get_by_label("The person's email").fill(EMAIL)
    press(page, "Dry run")
    expect(page.get_by_role("heading", name="This would erase 1 agent")).to_be_visible()
    assert case.status().state == "hibernated"
    page.get_by_label("I understand").check()
    press(page, "Erase 1 agent")
    expect(page.get_by_role("heading", name="Erased 1 agent")).to_be_visible()
    assert client.list(agent="dispute") == []


def test_planted_markup_stays_text_and_an_outage_shows(console, open_page):
    client, planted = console.site.client, {"full_name": "Ada", "email": MARKUP, MARKUP: MARKUP}
    options = {"tags": {MARKUP: MARKUP}}
    chat = console.start("chat", planted, id=MARKUP, **options)
    asking, parent = console.start("dispute", planted, 500, **options), console.start("parent", planted)
    denied = console.start("dispute", planted, 600)
    denied.deny(call_of(denied), by=MARKUP, reason=MARKUP)
    asking.signal(MARKUP, MARKUP)
    client.start(MARKUP)
    client.schedule(MARKUP, MARKUP, cron="0 9 1 1 *")
    client.add_nightly("22:00-22:01", tz="UTC", agent=MARKUP, **options)
    reaches(denied, "failed")

    page = open_page("admin", f"/agents/{chat.ref}/events", bypass_csp=True)  # Escaping alone must hold.
    chat.signal("message", f"**bold** {MARKUP} end.")
    expect(page.locator(".timeline")).to_contain_text(f"**bold** {MARKUP} end.")
    tabs = ("", "/conversation", "/timeline", "/children", "/checkpoints?before=1&after=2", "/actions")
    paths = [f"/agents/{case.ref}{tab}" for case in (chat, asking, parent, denied) for tab in tabs]
    shown = 0
    for path in ("/", "/agents", "/inbox", "/schedules", *paths, None):
        assert page.evaluate("window.ran") is None
        assert page.locator("main :is(script, img, #planted, [href^=javascript])").count() == 0, page.url
        shown += "<script>ran=1</script>" in page.locator("main").text_content()
        if path:
            assert page.goto(path).status == 200
    assert shown > 15
    page.goto(f"/agents/{chat.ref}/conversation")
    expect(page.locator(".messages .user")).to_contain_text(f"**bold** {MARKUP}")

    stop(console.site.processes[0])  # The worker would make the folder anew.
    store = console.site.folder / "store"
    store.rename(store.with_name("away"))
    expect(page.get_by_role("alert")).to_contain_text("The store is down.")
    store.with_name("away").rename(store)
    expect(page.locator("#outage")).to_be_hidden()
