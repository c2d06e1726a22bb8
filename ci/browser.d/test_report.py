"""The page of `cgperf report --html`, made from synthetic reports whose every text is hostile. ci/browser runs this."""

import json
import os
import subprocess
from typing import Any

from rig import DESKTOP, OUT, PHONE, BrowserTest

HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></style></svg><iframe src=//example.invalid>",
    "&lt;b&gt; & ]]> --> " + "W" * 300,
]
ELEMENTS = "return [...new Set([...document.querySelectorAll('*')].map(element => element.localName))]"


def part(text: str, host: str, cpus: list[float | None]) -> dict[str, Any]:
    known = [each or 0 for each in cpus]
    steps = range(len(cpus))
    finding = {"id": text, "summary": text, "advice": text, "evidence": {text: text}, "suspects": [{"name": text}]}
    return {
        **{"schema": 1, "kind": "slurm", "id": "7", "title": "job:7", "name": text, "user": text, "hosts": [host]},
        **{"started": 1.8e9, "elapsed_s": 60.0 * len(cpus), "complete": True, "scope": text, "counts": {text: 1}},
        "cpu": {"used": sum(known) / len(cpus), "allocated": 4, "is_reserved": True},
        "memory": {"peak_bytes": 3 << 30, "limit_bytes": 4 << 30},
        "findings": [finding],
        "unchecked": [{"id": text, "why": text}],
        "notes": [{"code": text, "message": text}],
        "timelines": [
            {
                **{"host": host, "started": 1.8e9, "end_s": [60 * (step + 1) for step in steps], "cpus": cpus},
                "cpi": [1 + step / 10 for step in steps],
                "memory_bytes": [int(each * (3 << 28)) for each in known],
            }
        ],
    }


class ReportTest(BrowserTest):
    folder = OUT

    def open_report(self, text: str) -> None:
        parts = [part(text, "n1", [1, 4, 4, 4, 3.5, 4]), part(text, f"n2{text}", [1, 1, None, 2, 1, 0])]
        (OUT / "job.json").write_text("\n".join(map(json.dumps, parts)))
        subprocess.run([os.environ["CGPERF"], "report", "--html", OUT / "job.html", OUT / "job.json"], check=True)
        self.browser.get((OUT / "job.html").as_uri())

    def test_hostile_texts_stay_text(self) -> None:
        self.open_report("solver")
        elements = self.browser.execute_script(ELEMENTS)
        for text in HOSTILE:
            with self.subTest(text):
                self.open_report(text)
                self.assertEqual(self.browser.execute_script(ELEMENTS), elements)
                for shown in (self.browser.title, *(each.text for each in self.all("h1, ol, dl, .legend, .hosts"))):
                    self.assertIn(text, shown)

    def test_it_fits_any_screen(self) -> None:
        for text in (HOSTILE[-1], "solver"):
            self.open_report(text)
            for width in (DESKTOP, PHONE):
                self.resize(width)
                self.assertLessEqual(self.browser.execute_script("return document.documentElement.scrollWidth"), width)
                self.shoot(f"report-{width}", width)

    def test_the_timeline_is_drawn_to_scale(self) -> None:
        self.open_report("solver")
        charts = self.all("svg")
        self.assertEqual(len(charts), 3)
        plot, (busy, idle) = charts[0].rect, self.all("path[class^=host]", charts[0])
        # Of 4 CPUs, one host goes from 1 to 4, and the other from 0 to 2 with a gap.
        self.assertAlmostEqual(busy.rect["height"], plot["height"] * 0.75, delta=4)
        self.assertAlmostEqual(idle.rect["height"], plot["height"] * 0.5, delta=4)
        self.assertAlmostEqual(busy.rect["width"], plot["width"], delta=4)
        self.assertEqual(idle.get_attribute("d").count("M"), 2)
