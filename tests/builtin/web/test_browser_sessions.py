from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from playwright.sync_api import expect

from tests.builtin.web.support import visit


def test_a_second_tabs_sign_in_leaves_the_first_working_and_signing_out_ends_both(page, web):
    job = web.container.tasklet("export").options(delay="1h").submit("t")
    visit(page, f"/jobs/{job.id}")
    first_session = page.evaluate("localStorage.session")
    with page.context.new_page() as second:
        web.sign_in_by_link(second)
        page.get_by_role("button", name="Suspend").click()
        expect(page.locator("h1")).to_contain_text("suspended")
        second.get_by_label("Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
    assert web.get("/", token="", X_Session=first_session).status == 401

    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not a token of this container")
    page.get_by_label("Token").fill(web.token)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("suspended")

    visit(page, "/tasklets/default/work.login")
    page.get_by_label("password").fill("typed-pw")
    web.post("/sign-out", token="", X_Session=page.evaluate("localStorage.session"))
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Your session has ended")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in from a new tab").click()
    expect(page.locator("#counts")).not_to_be_attached()
    with opened.value as second:
        second.get_by_label("Token").fill(web.token)
        second.keyboard.press("Enter")
        expect(second.locator("h1")).to_have_text("Overview")
    expect(page.locator("#details").get_by_label("password")).to_have_value("typed-pw")


def test_another_server_on_the_same_host_name_gets_nothing_that_opens_the_admin(page, web):
    sent = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append({name: value for name, value in self.headers.items() if name != "Host"})
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/tasklets")
        finally:
            server.shutdown()
    assert "Cookie" not in sent[0] and page.evaluate("localStorage.length") == 0
    assert "work.export" not in web.get("/tasklets", token="", **sent[0]).text
