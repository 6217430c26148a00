"""The pages in headless Chromium: pictures and audio load, nothing else does, and nothing spills over."""

import json
import os
import shutil
import subprocess
from html import escape

import pytest

from polycorpus import show
from polycorpus.registry import KINDS
from support.preview import HOSTILE_NAME, Page, collator_for, processor_for, text_of, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --virtual-time-budget=20000 --dump-dom"
)
# The pages run no script, so this one looks at them from outside.
_PROBE = """<pre></pre><script>
const pages = [...document.querySelectorAll("iframe")];
onload = () => { document.querySelector("pre").textContent = JSON.stringify(pages.map(
  ({contentDocument: page, contentWindow: view}) => ({
    title: page.title,
    named: page.body.innerText.includes(%s),
    scripts: page.scripts.length,
    requests: view.performance.getEntriesByType("resource").length,
    spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.images].map(image => image.naturalWidth > 0 && image.offsetWidth > 0),
    seconds: [...page.querySelectorAll("audio")].map(audio => audio.duration),
    colours: ["trained", "context", "padding"].map(
      role => view.getComputedStyle(page.querySelector(".tokens ." + role)).backgroundColor),
  })))};
</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_every_page_in_chromium(load, tmp_path):
    frames = []
    for kind in KINDS:
        folder, processor = tmp_path / kind / "corpus", processor_for(kind)
        data = load(kind, folder, processor=processor, **write_corpus(kind, folder))
        html = show(data, collator_for(kind, processor)).html
        frames += [f'<iframe width="{width}" srcdoc="{escape(html)}"></iframe>' for width in (1200, 420)]
    probe = tmp_path / "probe.html"
    probe.write_text(f'<meta charset="utf-8">{"".join(frames)}{_PROBE % json.dumps(HOSTILE_NAME)}', encoding="utf-8")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = ["chromium", *_FLAGS.split(), *["--no-sandbox"] * as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, probe.as_uri()], capture_output=True, encoding="utf-8", check=True, timeout=180)
    results = json.loads(text_of(Page(dom.stdout[dom.stdout.rindex("<pre>") :].partition("</pre>")[0]).root))
    for kind, result in zip([kind for kind in KINDS for _ in range(2)], results, strict=True):
        assert (result["title"], result["named"]) == (f"polycorpus preview: {kind}", True)
        assert (result["scripts"], result["requests"], result["spill"]) == (0, 0, 0), kind
        assert result["pictures"] == [True] * (4 if kind in ("midi", "dna", "variants", "regions") else 8), kind
        assert len(set(result["colours"])) == 3
        first = {"speech": 3, "music": 5}.get(kind)
        assert sorted(result["seconds"]) == pytest.approx([first + n / 2 for n in range(4)] if first else [], abs=0.1)
