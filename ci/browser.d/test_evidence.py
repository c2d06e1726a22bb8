"""The evidence page, as a reader reaches it from a badge on a phone. ci/browser runs this."""

import re

from rig import PHONE
from selenium.webdriver.support.wait import WebDriverWait
from site_rig import SiteTest

BADGES = """
return [...document.querySelectorAll('figure.proof')]
  .map(figure => [figure.querySelector('.proof-result a').hash.slice(1), figure.id])"""

ROWS = """
return [...document.querySelectorAll('.proof-rows li[id]')].map(row => [row.id, row.querySelector('a')?.hash])"""

IS_IN_VIEW = """
const box = arguments[0].getBoundingClientRect();
return arguments[0].contains(document.elementFromPoint(box.left + box.width / 2, box.top + 5))"""


def total(counts: str) -> int:
    """The sum of a text such as `2 failed (1 of them not reached), 3 passed`."""
    return sum(int(count) for count in re.findall(r"\d+", re.sub(r"\(.*?\)", "", counts)))


class EvidenceTest(SiteTest):
    def test_each_badge_has_a_row_of_its_own_that_leads_back(self) -> None:
        badges = [badge for _ in self.each_chapter() for badge in self.browser.execute_script(BADGES)]
        self.assertGreater(len(badges), 0)
        self.assertEqual(len(dict(badges)), len(badges))
        self.open("evidence.html")
        rows = dict(self.browser.execute_script(ROWS))
        self.assertEqual([rows.get(row) for row, _ in badges], [f"#{figure}" for _, figure in badges])

    def test_a_badge_opens_its_row_on_a_phone(self) -> None:
        self.emulate(PHONE, "light")
        self.open("cpi.html")
        badge = self.all(".proof-result a")[-1]
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", badge)
        badge.click()
        wait = WebDriverWait(self.browser, 30)
        (row,) = wait.until(lambda _: self.all(".proof-rows li:target"))
        wait.until(lambda _: self.browser.execute_script(IS_IN_VIEW, row))
        self.browser.execute_script("document.querySelectorAll('details').forEach(page => page.open = true)")
        self.assertLessEqual(self.browser.execute_script("return document.documentElement.scrollWidth"), PHONE)

    def test_the_counts_agree_with_the_rows(self) -> None:
        self.open("evidence.html")
        rows = self.browser.execute_script(ROWS)
        self.assertEqual(total(self.all("main p > strong")[0].text), len(rows))
        for page in self.all("details.proof-page"):
            counts, *_ = self.all("summary small", page)[0].text.split(". Recorded")
            self.assertEqual(total(counts), len(self.all("li", page)))
