"""Steps that several browser tests share."""

from contextlib import contextmanager


@contextmanager
def open_page(browser, base_url, **options):
    """Yield a page in a new context. Fail if ``page.errors`` is not empty afterwards."""
    context = browser.new_context(
        base_url=base_url, viewport={"width": 1280, "height": 900}, **options
    )
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.errors = errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    with context:
        yield page
    assert errors == []


def submit_sign_in(page, account):
    page.get_by_label("Username").fill(account.name)
    page.get_by_label("Password").fill(account.password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda url: "sign-in" not in url)


def drop_paths(page, *paths):
    """Drop files or directories as a file manager does. Scripts cannot create directory entries."""
    page.wait_for_load_state()
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 640, "y": 450, "data": data}
        )


def read_dataset_counts(page):
    """Wait for the import to end, and return the numbers of images, classes and groups."""
    page.get_by_role("button", name="Train", exact=True).wait_for()
    return page.locator(".stats dd").all_inner_texts()[:3]
