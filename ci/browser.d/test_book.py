"""The built book, as a reader's browser shows it. ci/browser runs this."""

import os
import re
import shlex
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from rig import DESKTOP, PHONE
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from site_rig import PAGES, SITE, SiteTest, contrast, rgb

WITHOUT_PROMPTS = """
return [...arguments[0].childNodes].filter(n => !n.matches?.('.proof-prompt')).map(n => n.textContent).join('')"""


class Markup(HTMLParser):
    """The ids that a page defines, and the addresses that it refers to."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.ids: set[str] = set()
        self.links: list[str] = []
        self.feed((SITE / page).read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        for name, value in attrs:
            if value and name == "id":
                self.ids.add(value)
            elif value and name in ("href", "src") and tag != "base":
                self.links.append(value)


class BookTest(SiteTest):
    def test_every_link_and_anchor_resolves(self) -> None:
        pages = {page: Markup(page) for page in PAGES}
        broken = []
        for page, markup in pages.items():
            for link in markup.links:
                target = urlsplit(urljoin(f"/{page}", link))
                if target.scheme or target.netloc:
                    continue
                path = unquote(target.path).lstrip("/") or "index.html"
                anchored = not target.fragment or (path in pages and unquote(target.fragment) in pages[path].ids)
                if not ((SITE / path).exists() and anchored):
                    broken.append(f"{page}: {link}")
        self.assertEqual(broken, [])

    def test_search_finds_a_snippets_command(self) -> None:
        self.open("index.html")
        self.all("#mdbook-search-toggle")[0].click()
        wait = WebDriverWait(self.browser, 60)
        wait.until(lambda _: self.browser.execute_script("return window.search.doc_urls"))
        self.all("#mdbook-searchbar")[0].send_keys("seq")
        wait.until(lambda _: self.all("#mdbook-searchresults a[href*='snippets.html']"))[0].click()
        wait.until(lambda _: self.all(".proof samp mark"))

    def test_no_heading_loses_its_words_among_the_search_results(self) -> None:
        """mdBook puts a hit's heading into the page as HTML, so words between angle brackets would vanish."""
        self.open("print.html")
        headings = self.browser.execute_script("return [...document.querySelectorAll('a.header')].map(a => a.text)")
        self.assertTrue(headings)
        self.assertEqual([heading for heading in headings if "<" in heading], [])

    def test_every_snippet_has_a_badge_and_copies_only_commands(self) -> None:
        self.devtools("Browser.grantPermissions", origin=self.origin, permissions=["clipboardReadWrite"])
        tried = 0
        for page in self.each_chapter():
            self.assertEqual(self.all("code.language-console"), [], page)
            for figure in self.all("figure.proof"):
                badge = str(self.all("figcaption", figure)[0].get_property("textContent"))
                self.assertRegex(badge, r"^((Passed|Failed|Skipped) on|Out of date|Not (reached|run|checked))", page)
                fixture = re.search(r"Fixture ([\w.-]+)", badge)
                self.assertTrue(fixture or "Live" in badge or "Not checked" in badge, badge)
                commands = [self.browser.execute_script(WITHOUT_PROMPTS, kbd) for kbd in self.all("kbd", figure)]

                self.browser.execute_script(
                    "arguments[0].closest('details')?.setAttribute('open', '');"
                    "arguments[0].querySelector('.clip-button').scrollIntoView({block: 'center'})",
                    figure,
                )
                (button,) = self.all(".clip-button", figure)
                button.click()
                copied = self.browser.execute_script("return navigator.clipboard.readText()")
                if fixture:
                    root, evaluate, copied = shlex.split(copied)
                    self.assertEqual((root, evaluate), (f"CGPERF_ROOT=$PWD/fixtures/{fixture[1]}", "eval"))
                    commands.insert(0, "export CGPERF_ROOT")
                self.assertEqual(copied.strip().splitlines(), "\n".join(commands).strip().splitlines(), page)
                self.assertEqual(self.all("[class^=hljs-]", figure), [], f"{page} highlights output")
                tried += 1
        self.assertGreater(tried, 0)

    def test_a_pasted_fixture_block_leaves_the_readers_variable_as_it_was(self) -> None:
        self.devtools("Browser.grantPermissions", origin=self.origin, permissions=["clipboardReadWrite"])
        self.open("snippets.html")
        figure = next(figure for figure in self.all("figure.proof") if "Fixture" in figure.text)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", figure)
        self.all(".clip-button", figure)[0].click()
        copied = self.browser.execute_script("return navigator.clipboard.readText()")
        _, *shown = self.all("samp", figure)[0].text.splitlines()
        for before in ({}, {"CGPERF_ROOT": "/mine"}):
            pasted = subprocess.run(
                ["bash"],
                input=f'{copied}echo "${{CGPERF_ROOT-unset}}"\n',
                env={"PATH": os.environ["PATH"], **before},
                cwd=Path(__file__).parents[2],
                capture_output=True,
                text=True,
                check=True,
            )
            self.assertEqual(pasted.stdout.splitlines(), [*shown, before.get("CGPERF_ROOT", "unset")])

    def test_no_chapter_shows_a_tests_scaffolding(self) -> None:
        scaffolding = re.compile(r"\[\.\.\]|^\.\.\.$|\b(awk|grep -\w*c|until .*; do|await|PROOF_BOOK)\b", re.MULTILINE)
        found, seen = [], 0
        for page in self.each_chapter():
            if page in ("snippets.html", "adopting.html"):
                continue
            for figure in self.all("figure.proof"):
                text = str(self.all("samp", figure)[0].get_property("textContent"))
                found += [f"{page}: {match[0]}" for match in scaffolding.finditer(text)]
                found += [f"{page}: {need}" for need in re.findall(r"\blab-\w+", figure.text)]
                seen += 1
        self.assertEqual(found, [])
        self.assertGreater(seen, 0)

    def test_badges_read_well_in_light_and_dark(self) -> None:
        for scheme in ("light", "dark"):
            self.emulate(DESKTOP, scheme)
            for page in self.each_chapter():
                background = rgb(self.all("html")[0], "background-color")
                self.assertEqual(sum(background) > 3 * 128, scheme == "light")
                for text in self.all(".proof-result a, .explorer-answer b"):
                    self.assertGreaterEqual(contrast(rgb(text, "color"), background), 4.5, f"{page}, {scheme}")
                self.shoot(f"{page.removesuffix('.html')}.{scheme}", DESKTOP)

    def test_no_page_is_wider_than_a_phone(self) -> None:
        self.emulate(PHONE, "light")
        overflow = "return Math.max(...['html', '.content'].map(s => document.querySelector(s).scrollWidth))"
        too_wide = []
        for page in self.each_chapter():
            if self.browser.execute_script(overflow) > PHONE:
                too_wide.append(page)
            self.shoot(f"{page.removesuffix('.html')}.phone", PHONE)
        self.assertEqual(too_wide, [])

    def permission_table(self) -> list[list[str]]:
        rows = self.browser.find_elements(By.XPATH, "(//*[@class='permission-explorer']/following::table)[1]/tbody/tr")
        return [[cell.text.replace("−", "-") for cell in self.all("td", row)] for row in rows]

    def test_explorer_agrees_with_the_table_and_each_fix_leads_to_a_yes(self) -> None:
        self.open("permissions.html")
        table = {(level, capability): cells for level, capability, *cells in self.permission_table()}
        self.assertGreaterEqual(len(table), 20)
        for (level, capability), cells in table.items():
            for scope, cell in enumerate(cells):
                verdict, *fixes = filter(None, self.choose(level, capability, scope).splitlines())
                allowed = cell.startswith("yes")
                self.assertRegex(verdict, "^Allowed" if allowed else "^Refused")
                self.assertEqual(bool(fixes), not allowed)
                for fix in fixes:
                    lower, added = re.search(r"paranoid=(-?\d)", fix), re.search(r"CAP_\w+", fix)
                    fixed = table[lower[1] if lower else level, added[0] if added else capability]
                    self.assertRegex(fixed[scope], "^yes", f"{level}, {capability}: {fix}")

    def test_explorer_prefers_the_narrow_capability(self) -> None:
        self.open("permissions.html")
        answer = self.all(".explorer-answer")[0]
        self.assertIn("Smallest fix: give the program CAP_PERFMON.", answer.text)
        Select(self.all(".permission-explorer select")[1]).select_by_visible_text("CAP_PERFMON")
        self.assertRegex(answer.text, "^Allowed")

    def test_the_table_and_the_badges_read_without_javascript(self) -> None:
        self.devtools("Emulation.setScriptExecutionDisabled", value=True)
        self.addCleanup(self.devtools, "Emulation.setScriptExecutionDisabled", value=False)
        self.open("snippets.html")
        self.assertRegex(self.all("figure.proof")[0].text, r"(?s)^\$ .*Live")
        self.open("permissions.html")
        self.assertEqual(self.all(".permission-explorer select"), [])
        self.assertGreaterEqual(len([row for row in self.permission_table() if all(row)]), 20)
