"""The book can be read on paper, on a phone, in every theme and with a keyboard. ci/browser runs this."""

from rig import DESKTOP, PHONE
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait
from site_rig import SiteTest, contrast, rgb

THEMES = ("light", "rust", "coal", "navy", "ayu")

# The lines of output that are laid out in columns, and take more than one line.
WRAPPED_ROWS = """
const wrapped = [];
for (const lines of document.querySelectorAll('.proof-lines')) {
  const texts = [...lines.childNodes].filter(node => node.nodeType === Node.TEXT_NODE);
  for (const [text, row] of texts.flatMap(text => [...text.data.matchAll(/.*\\S  +\\S.*/g)].map(row => [text, row]))) {
    const range = new Range();
    range.setStart(text, row.index);
    range.setEnd(text, row.index + row[0].length);
    if (new Set([...range.getClientRects()].map(box => Math.round(box.top))).size > 1) wrapped.push(row[0]);
  }
}
return wrapped"""

PAST_THE_MARGIN = """
const margin = document.querySelector('main').getBoundingClientRect().right + 1;
return [...document.querySelectorAll('main :is(table, samp, pre > code, .diagram)')]
  .filter(box => box.getBoundingClientRect().right > margin || box.scrollWidth > box.clientWidth + 1)
  .map(box => box.textContent.slice(0, 60))"""

TEXT_SIZES_IN_DIAGRAMS = """
return [...document.querySelectorAll('main svg text')]
  .map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"""


class LegibilityTest(SiteTest):
    def scrolling(self, selector: str) -> list[WebElement]:
        is_too_wide = "return arguments[0].scrollWidth > arguments[0].clientWidth"
        return [box for box in self.all(selector) if self.browser.execute_script(is_too_wide, box)]

    def test_paper_loses_no_column_and_shows_no_button(self) -> None:
        self.emulate_paper()
        self.open("print.html")
        self.assertEqual(self.browser.execute_script(PAST_THE_MARGIN), [])
        self.assertEqual(self.browser.execute_script(WRAPPED_ROWS), [])
        shown = "return [...document.querySelectorAll('.clip-button')].map(button => button.checkVisibility())"
        self.assertEqual(set(self.browser.execute_script(shown)), {False})

    def test_no_snippet_scrolls_on_a_desktop_and_no_row_wraps_on_any_screen(self) -> None:
        for page in self.each_chapter():
            self.assertEqual([samp.text for samp in self.scrolling("samp")], [], page)
            self.assertEqual(self.browser.execute_script(WRAPPED_ROWS), [], page)
            self.resize(PHONE)
            self.assertEqual(self.browser.execute_script(WRAPPED_ROWS), [], page)
            self.resize(DESKTOP)

    def test_a_diagrams_text_can_be_read_on_a_phone(self) -> None:
        self.emulate(PHONE, "light")
        sizes = [size for _ in self.each_chapter() for size in self.browser.execute_script(TEXT_SIZES_IN_DIAGRAMS)]
        self.assertGreaterEqual(min(sizes), 11)

    def test_an_arrow_key_scrolls_what_is_too_wide_and_otherwise_turns_the_page(self) -> None:
        self.emulate(PHONE, "light")
        wait = WebDriverWait(self.browser, 30)
        for page, selector in (("cpi.html", "samp"), ("cpi.html", ".diagram"), ("cost.html", ".table-wrapper")):
            self.open(page)
            box = self.scrolling(selector)[0]
            box.send_keys(Keys.ARROW_RIGHT)
            wait.until(lambda _, box=box: box.get_property("scrollLeft") > 0)
            self.assertTrue(self.browser.current_url.endswith(page))
        self.open("cpi.html")
        self.all("body")[0].send_keys(Keys.ARROW_RIGHT)
        wait.until(lambda _: not self.browser.current_url.endswith("cpi.html"))

    def test_coloured_words_stand_out_in_every_theme(self) -> None:
        self.emulate(DESKTOP, "light")
        self.open("permissions.html")
        for theme in THEMES:
            self.browser.execute_script("document.documentElement.className = arguments[0]", theme)
            page = rgb(self.all("html")[0], "background-color")
            box = rgb(self.all(".permission-explorer")[0], "background-color")
            for capability in ("none", "CAP_PERFMON"):
                self.choose("2", capability, 2)
                (verdict,) = self.all(".explorer-answer :is(.allowed, .refused)")
                self.assertGreaterEqual(contrast(rgb(verdict, "color"), box), 4.5, f"{theme}, {verdict.text}")
            figure = self.all("figure.proof")[0]
            for standing in ("passed", "failed", "stale", "skipped", "unknown"):
                self.browser.execute_script("arguments[0].className = `proof proof-${arguments[1]}`", figure, standing)
                colour = rgb(self.all(".proof-result a", figure)[0], "color")
                self.assertGreaterEqual(contrast(colour, page), 4.5, f"{theme}, {standing}")
