"""Headless Chromium, and a folder served to it on loopback."""

import functools
import json
import os
import shutil
import threading
import unittest
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement

OUT = Path(os.environ["BROWSER_OUT"])
DESKTOP, PHONE = 1280, 375
# A4, less the margins that Chromium gives it.
PAPER = 718


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


class BrowserTest(unittest.TestCase):
    folder: Path
    browser: webdriver.Chrome
    origin: str

    @classmethod
    def setUpClass(cls) -> None:
        server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=cls.folder))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cls.addClassCleanup(server.server_close)
        cls.addClassCleanup(server.shutdown)
        cls.origin = f"http://127.0.0.1:{server.server_port}"

        options = webdriver.ChromeOptions()
        for flag in (
            "headless disable-gpu disable-quic disable-dev-shm-usage no-first-run disable-sync "
            "disable-background-networking disable-component-update hide-scrollbars no-proxy-server"
        ).split():
            options.add_argument(f"--{flag}")
        # A request for another host is logged, and then goes nowhere.
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # Chromium does not start as root with one.
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
        driver = shutil.which("chromedriver")
        assert driver, "chromedriver is not on PATH"
        cls.browser = webdriver.Chrome(service=Service(driver), options=options)
        cls.addClassCleanup(cls.browser.quit)
        (OUT / "shots").mkdir(exist_ok=True)

    def setUp(self) -> None:
        self.emulate(DESKTOP, "light")

    def tearDown(self) -> None:
        """Whatever a test did, no script failed and no request left the folder."""
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
        outside = [url for url in urls if url.startswith("http") and not url.startswith(f"{self.origin}/")]
        self.assertEqual(outside, [])
        self.assertEqual(self.browser.get_log("browser"), [])

    def devtools(self, command: str, **parameters: Any) -> None:
        self.browser.execute_cdp_cmd(command, parameters)

    def resize(self, width: int, height: int = 900) -> None:
        self.devtools(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def emulate(self, width: int, scheme: str) -> None:
        self.resize(width)
        self.devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def emulate_paper(self) -> None:
        self.resize(PAPER)
        self.devtools("Emulation.setEmulatedMedia", media="print")

    def open(self, page: str) -> None:
        self.browser.get(f"{self.origin}/{page}")

    def all(self, selector: str, within: WebElement | None = None) -> list[WebElement]:
        return (within or self.browser).find_elements(By.CSS_SELECTOR, selector)

    def shoot(self, name: str, width: int) -> None:
        self.resize(width, min(6000, self.browser.execute_script("return document.body.scrollHeight")))
        self.browser.save_screenshot(str(OUT / "shots" / f"{name.replace('/', '-')}.png"))
        self.resize(width)
