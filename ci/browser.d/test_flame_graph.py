"""The flame graph of `cgperf profile`, of a program whose name is markup."""

import os
import shutil
import subprocess

from rig import OUT, PHONE, BrowserTest

NAME = "<img src=x>\"'&"


class FlameGraphTest(BrowserTest):
    folder = OUT

    def setUp(self) -> None:
        super().setUp()
        program = shutil.copy("/bin/bash", OUT / NAME)
        loop = "for ((i = 0; i < 300000; i++)); do :; done"
        command = [os.environ["CGPERF"], "profile", "-F", "999", "-o", str(OUT / "flame.html"), "--", str(program)]
        subprocess.run([*command, "-c", loop], check=True, capture_output=True)
        self.open("flame.html")

    def text(self, selector: str) -> str:
        return str(self.all(selector)[0].text)

    def test_names_stay_text_and_are_found(self) -> None:
        self.assertEqual(self.all("img"), [])
        self.assertEqual(self.all("#graph button")[1].text, NAME)
        self.all("#search")[0].send_keys(NAME)
        self.assertGreater(float(self.text("#matched").split("%")[0]), 90)

    def test_a_function_fills_a_phone_when_it_is_chosen(self) -> None:
        self.resize(PHONE)
        self.open("flame.html")
        self.shoot("flame-graph", PHONE)
        self.open("flame.html")
        self.assertLessEqual(self.browser.execute_script("return document.documentElement.scrollWidth"), PHONE)
        whole = self.all("#graph")[0].rect["width"]
        chosen = next(box for box in self.all("#graph button") if whole / 20 < box.rect["width"] < whole / 2)
        name = chosen.text
        chosen.click()
        box = self.all("#graph button:not(.caller)")[0]
        self.assertEqual((box.text, round(box.rect["width"])), (name, round(whole)))
        self.all("#reset")[0].click()
        self.assertEqual(self.all("#graph .caller"), [])
