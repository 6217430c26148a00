"""Tags in a text that say where an image or a video goes, as each family of models spells them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES

# The special tokens that stand for media, and those that enclose them.
_TOKEN = r"""(?: <\|(?:image|video|audio)\|> | <\|(?:image|img|video|vid|media|vision|audio)[_@]?(?:pad|placeholder)\|>
    | <\|(?:media_content|patch|img_patch|img_line_break|endoftext10|image[ ]token|placeholder)\|> | \[<IMG_PLH>\]
    | <__(?:media|image)__>
    | <(?:image|video|img|im)[_-]?(?:placeholder|here|context|soft_token|token|patch|pad)> )"""
_OPENING = r"""(?: <\|(?:vision|image|video|vid|media|img)_(?:start|begin|bos)\|> | <\|img\|> | <im_start>
    | <\|(?:begin|start)_of_(?:image|video|img)\|> | <start_of_image> | <\|image> | <fake_token_around_image>
    | <(?:image|img|vision)_start> | <boi> )"""
_CLOSING = r"""(?: <\|(?:vision|image|video|vid|media|img)_(?:end|eos)\|> | <\|endofimg\|> | <im_end>
    | <\|end_of_(?:image|video|img)\|> | <end_of_image> | <image\|> | <fake_token_around_image>
    | <(?:image|img|vision)_end> | <eoi> )"""
_TAG = re.compile(
    rf"""(?=[<\[(!{{&])(?:
      (?P<plain> (?-i:<(?:image|video|audio)>) (?! [^<>\n]*+ </(?:image|video)> | <image></image> ) )
    | (?P<enclosed> {_OPENING} (?: (?:{_TOKEN}|<image>|<video>|<global-img>|(?:image|video)(?=<)|\s)*+
                                 | (?P<enclosed_path>[^<>\n]++) ) {_CLOSING} )
    | (?P<minicpm> \(<(?:image|video)>\./</(?:image|video)>\) | <image_id>\d++</image_id><image>(?:\./)?</image> )
    | (?P<framed> <\|im_start\|><image><\|im_end\|> )
    | (?P<element> <(?:img|image|video)> (?: <image> | \./ | {_TOKEN}*+ | (?P<element_path>[^<>\n]++) )
                   </(?:img|image|video)> )
    | (?P<numbered> <\|?(?:image|img|video|audio|picture)[ _-]?(?P<number>\d{{1,3}})\|?> )
    | (?P<token> {_TOKEN} | <<IMG>> | \[IMG\](?:\[IMG(?:_BREAK)?\]){{0,4200}}+\[IMG_END\]
               | <start_of_image> | <\|img\|> | (?-i: <IMAGE> | <VIDEO> | \[IMG\](?![^\[]*+\[/IMG\]) ) )
    | (?P<stray> {_OPENING} | {_CLOSING} | \[IMG_(?:BREAK|END)\] )
    | (?P<link> !\[[^\[\]\n]*+\]\((?P<link_path>[^()\s\[]++)\)
              | <img\s[^<>]{{0,300}}?src=["'](?P<src>[^"'<>]++)["'][^<>]*+> )
    | (?P<word> <[ ]?(?:images?|img|video|picture|photo)[ ]?/?> | &lt;image&gt; | \{{\{{?image\}}\}}?
              | \[(?:image|img)(?:[ _-]?(?P<word_number>\d{{1,3}}))?\](?!\() )
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMED_AS_MARKUP = re.compile(r"`(?!`)|['\"]? (?:tag|element|token|placeholder)s?\b")
_ABOUT_MARKUP = re.compile(r"\b(?:html5?|svg|xml|jsx|tags?|tokens?)\b|</(?:video|image|audio|svg)>", re.IGNORECASE)
_ELEMENT_TAG = re.compile(r"<(/?)(image|img|video)\b[^<>]*+>", re.IGNORECASE)
_WRAPPED = re.compile(r"\s*+<image>([^<>]++)</image>([^<>]*+)")
_MARKUP_WORDS = re.compile(r"\b(?:html5?|svg|xml|jsx|tags?|tokens?|elements?)\b|`", re.IGNORECASE)
_LINE_END = re.compile(r"[ \t]*+(?:[\r\n]|\Z)")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[,.?']")
_SENTENCE_ENDS = ("\n", ".", "?", "!", ":", "。", "？", "：")
_LOOK_BACK = 8  # characters


class Tag(NamedTuple):
    """One tag, and how its place in the text reads."""

    start: int
    end: int
    kind: str  # "image", "video" or "audio"
    number: int | None  # where it says which image it means
    path: str  # likewise
    spelling: str  # the name of its group in `_TAG`
    is_sure: bool  # False where it may be ordinary text, as in a question about HTML
    is_at_edge: bool  # of its line, perhaps beside other tags
    stands_apart: bool  # it is no word of a sentence

    @property
    def is_plain(self) -> bool:
        return self.spelling == "plain"


def find_tags(text: str) -> list[Tag]:
    """Return the tags in a text, but for those that it quotes.

    >>> [(tag.number, tag.path) for tag in find_tags("<|image_2|>Is `<image>` in <img>a.png</img>?")]
    [(2, ''), (None, 'a.png')]
    """
    if "<" not in text and "[" not in text and "{" not in text and "&lt;" not in text:
        return []
    tags = []
    fences = seen = 0
    is_about_markup = None
    for run in _runs(text):
        start, end = run[0].start(), run[-1].end()
        fences, seen = fences + text.count("```", seen, start), start
        before = text[max(start - _LOOK_BACK, 0) : start].rstrip(" \t")
        starts_line, ends_line = not before or before[-1] == "\n", bool(_LINE_END.match(text, end))
        is_at_edge = starts_line or ends_line
        stands_apart = starts_line or before.endswith(_SENTENCE_ENDS)
        stands_apart = stands_apart and (ends_line or not _SENTENCE_GOES_ON.match(text, end))
        is_code = fences % 2 == 1
        stands_apart = stands_apart and not is_code
        if is_about_markup is None and not stands_apart:
            is_about_markup = bool(_ABOUT_MARKUP.search(text))
        may_be_text = is_code or (not stands_apart and bool(is_about_markup))
        for match in run:
            tag = _tag(match, may_be_text, is_at_edge, stands_apart)
            if tag:
                tags.append(tag)
    return tags


def without_closing_tags(text: str) -> str:
    """Return a prompt without the `</image>` that closed a placeholder. One that closes other markup stays.

    >>> [without_closing_tags(text) for text in ("</image>Why?", "<image>Why?</image>", "<a><image>1</image></a>")]
    ['Why?', 'Why?', '<a><image>1</image></a>']
    """
    if _MARKUP_WORDS.search(text):
        return text
    wrapped = _WRAPPED.fullmatch(text)
    if wrapped:
        return " ".join(piece.strip() for piece in wrapped.groups()).strip()
    opened = {name.lower() for slash, name in _ELEMENT_TAG.findall(text) if not slash}
    bare = _ELEMENT_TAG.sub(lambda tag: tag[0] if tag[2].lower() in opened else "", text)
    return text if bare == text else bare.strip()


def _runs(text: str) -> Iterator[list[re.Match[str]]]:
    """Yield the tags in groups that only white space divides."""
    run: list[re.Match[str]] = []
    for match in _TAG.finditer(text):
        if _NAMED_AS_MARKUP.match(text, match.end()):
            continue
        if run and text[run[-1].end() : match.start()].strip():
            yield run
            run = []
        run.append(match)
    if run:
        yield run


def _tag(match: re.Match[str], may_be_text: bool, is_at_edge: bool, stands_apart: bool) -> Tag | None:
    spelling = match.lastgroup or ""
    if spelling == "plain":
        return Tag(*match.span(), match[0][1:-1], None, "", spelling, not may_be_text, is_at_edge, stands_apart)
    path = (match["enclosed_path"] or match["element_path"] or match["link_path"] or match["src"] or "").strip()
    markup = match[0].replace(path, "").lower()
    is_file = path.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)) or "://" in path or path.startswith("data:")
    if path and spelling == "element" and not (is_file or markup.startswith("<img>")):
        return None  # an element of some XML
    kind = "audio" if "audio" in markup else "image"
    if "vid" in markup or path.lower().endswith(VIDEO_SUFFIXES):
        kind = "video"
    if spelling == "element" and not path and "><" in markup and markup.count("<") == 2:  # empty
        spelling = "word"
    digits = match["number"] or match["word_number"]
    is_code = may_be_text and spelling == "element" and not markup.startswith("<img>")
    is_sure = spelling not in ("word", "link") and not is_code
    return Tag(*match.span(), kind, int(digits) if digits else None, path, spelling, is_sure, is_at_edge, stands_apart)
