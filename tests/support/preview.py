"""A small synthetic corpus of each kind, and a reader of the preview page."""

import base64
import io
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from PIL import Image

import polycorpus
from polycorpus.families.base import resolve
from polycorpus.media.audio import read_audio
from polycorpus.registry import choose_family
from support import dna, midi, music, speech, vision

HOSTILE = "</span></style><script>document.title='x'</script><img src=x onerror=alert(1)> {{ 7*7 }} & \"é\""
HOSTILE_NAME = "<img src=x onerror=alert(1)>&'"


def write_corpus(kind, folder):
    """Returns the builder's options. Every name and text that a user can set holds markup, and one file is broken."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{HOSTILE_NAME}{number}" for number in range(4)]
    if kind == "speech":
        clips = [speech.write_clip(folder / f"{name}.wav", n, 3 + n / 2).name for n, name in enumerate(names)]
        records = [{"messages": [speech.message(0, HOSTILE, clip)]} for clip in [*clips, f"{HOSTILE_NAME}lost.wav"]]
        speech.write_jsonl(folder / "calls.jsonl", records)
        return {"validate_clips": False}  # or the markup would never reach the page
    if kind == "vision":
        files = [vision.write_picture(folder / f"{name}.png", n).name for n, name in enumerate(names)]
        records = [vision.record(name, answer=HOSTILE + "." * n) for n, name in enumerate([*files, f"{names[0]}x.png"])]
        vision.write_records(folder, records)
    elif kind == "midi":
        midi.write(folder, {f"{name}.mid": midi.song(n, bars=2 + n) for n, name in enumerate(names)})
        midi.write(folder, {f"{HOSTILE_NAME}broken.mid": b"MThd"})
    elif kind == "music":
        files = [music.write_song(folder / f"{name}.wav", n, 5 + n / 2).name for n, name in enumerate(names)]
        songs = [{"audio_path": name, "caption": HOSTILE, "lyrics": HOSTILE} for name in [*files, f"{names[0]}x.wav"]]
        music.write_dataset(folder, songs)
    elif kind == "latents":
        music.write_latents(folder, 4, metadata={"caption": HOSTILE, "lyrics": HOSTILE})
        (folder / f"{HOSTILE_NAME}broken.pt").write_bytes(b"no tensors")
    else:
        bases = dna.soft_masked_bases(600)
        genome = dna.write_fasta((folder if kind == "dna" else folder.parent) / f"{HOSTILE_NAME}.fa", {"chr1": bases})
        if kind == "dna":
            return {"window_size": 128}
        if kind == "regions":
            dna.write_bed(folder / f"{HOSTILE_NAME}.bed", [("chr1", at, at + 9) for at in (100, 200, 300, 400, 900)])
            return {"genome": str(genome), "window_size": 128}
        variants = [("chr1", *dna.snv(bases, pos)) for pos in (100, 200, 300, 400)]
        dna.write_vcf(folder / f"{HOSTILE_NAME}.vcf", [*variants, ("chr1", 500, bases[499:501].upper(), "A")])
        return {"genome": str(genome), "window_size": 128}
    return {}


def processor_for(kind):
    if kind == "speech":
        return speech.toy_processor()
    if kind == "vision":
        return polycorpus.VisionChatProcessor.wrap(vision.stock_processor("llava"), append_eos=True)
    return (target := choose_family(kind).processor) and resolve(target)()


def collator_for(kind, processor, **options):
    return choose_family(kind).make_collator(processor, **options)


def codes(preview):
    """The ids of the rows in each warning."""
    return {warning["code"]: [row["id"] for row in warning["rows"]] for warning in preview.summary["warnings"]}


class Page(HTMLParser):
    """The page as an element tree."""

    def __init__(self, html):
        super().__init__()
        self.root = Element("root")
        self._open = [self.root]
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        element = SubElement(self._open[-1], tag, {name: value or "" for name, value in attributes})
        if tag not in ("meta", "link", "img"):
            self._open.append(element)

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag

    def handle_data(self, data):
        SubElement(self._open[-1], "words").text = data

    @property
    def cards(self):
        return list(self.root.iter("article"))


def styled(element, name):
    return [each for each in element.iter() if name in each.get("class", "").split()]


def text_of(*elements):
    return "".join(text for element in elements for text in element.itertext())


def pixels_of(figure):
    """`[H, W, 3]` for each picture in a figure."""
    return [np.asarray(Image.open(io.BytesIO(_content(each)))).astype(int) for each in figure.iter("img")]


def audio_of(card):
    return read_audio(_content(next(card.iter("audio"))))


def _content(element):
    return base64.b64decode(element.get("src").partition(";base64,")[2])


def stage_docs(folder):
    speech.stage_docs(folder)
