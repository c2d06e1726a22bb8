"""What the tests of the built book share."""

import re
from collections.abc import Iterator

from rig import OUT, BrowserTest
from selenium.webdriver.remote.webelement import WebElement

SITE = OUT / "site"
PAGES = sorted(str(page.relative_to(SITE)) for page in SITE.rglob("*.html"))
CHAPTERS = [page for page in PAGES if page not in ("404.html", "index.html", "print.html", "toc.html")]


def contrast(first: list[float], second: list[float]) -> float:
    """The WCAG contrast ratio of two sRGB colours."""

    def luminance(colour: list[float]) -> float:
        parts = (part / 255 for part in colour)
        linear = (p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts)
        return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    darker, lighter = sorted((luminance(first), luminance(second)))
    return (lighter + 0.05) / (darker + 0.05)


def rgb(element: WebElement, css_property: str) -> list[float]:
    colour = element.value_of_css_property(css_property)
    scale = 255 if colour.startswith("color(srgb") else 1
    return [float(part) * scale for part in re.findall(r"[\d.]+", colour)[:3]]


class SiteTest(BrowserTest):
    folder = SITE

    def each_chapter(self) -> Iterator[str]:
        self.assertTrue(CHAPTERS)
        for page in CHAPTERS:
            self.open(page)
            yield page

    def choose(self, level: str, capability: str, scope: int) -> str:
        """Sets the explorer's three menus, and gives its answer."""
        answer: str = self.browser.execute_script(
            """const menus = document.querySelectorAll('.permission-explorer select');
            [menus[0].value, menus[1].value, menus[2].selectedIndex] = arguments;
            menus[0].dispatchEvent(new Event('change', {bubbles: true}));
            return document.querySelector('.explorer-answer').innerText""",
            level,
            capability,
            scope,
        )
        return answer
