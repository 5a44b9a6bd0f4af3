"""Check a page against axe-core's rules in both colour schemes, and for overflow on a phone."""

import pytest

PHONE = {"width": 375, "height": 740}


def check_accessible(page):
    axe = pytest.importorskip(
        "axe_playwright_python.sync_playwright", reason="axe is not installed"
    )
    wide = page.viewport_size
    for scheme, size in (("dark", PHONE), ("light", wide)):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        page.set_viewport_size(size)
        violations = [
            (rule["id"], node["html"])
            for rule in axe.Axe().run(page).response["violations"]
            for node in rule["nodes"]
            if rule["impact"] in ("serious", "critical")
        ]
        assert violations == [], f"{page.url}, {scheme}"
        overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
        assert overflow <= 0, f"{page.url} scrolls sideways"
