"""What files of lyrics hold beside the song: credits, notices, and the furniture of lyrics sites."""

import html
import re
from collections.abc import Collection, Sequence

from polycorpus.errors import InvalidRecord
from polycorpus.rows.lyrics import has_words

_LONGEST_CREDIT = 300  # characters
_LONGEST_LABEL = 50


def _any_of(words: str) -> str:
    return "|".join(sorted(words.split(), key=len, reverse=True))


# A credit is a label made of these words, a colon or "by", and a name.
_ROLES = _any_of(
    """lyric lyrics lyricist lyricists words music written writer writers songwriter songwriters songwriting composed
    composer composers composition arranged arranger arrangers arrangement produced producer producers production mixed
    mix mixing mastered mastering master recorded recording engineer engineers engineered edited editing programming
    performed performer sung singer singers vocal vocals artist artists author title album genre year released release
    label publisher publishers published copyright source translated translation translator transcribed synced sync lrc
    uploaded submitted guitar guitars bass drums piano keyboard keyboards strings violin cello synth studio op sp isrc
    featuring credits paroles musique auteur compositeur letra música musica autor compositor testo text musik komponist
    слова музыка автор исполнитель 작사 작곡 편곡 노래 가수"""
)
_QUALIFIERS = _any_of(
    "and by additional executive co lead backing background original song track date assistant s et y"
)
_CJK_ROLES = _any_of(
    """作词 作詞 填词 填詞 作曲 编曲 編曲 词 詞 曲 唱 歌 演唱 歌手 歌名 歌曲 专辑 專輯 制作 製作 监制 監製
    出品 发行 發行 企划 企劃 策划 统筹 統籌 录音 錄音 混音 缩混 母带 母帶 后期 後期 和声 和聲 合声 人声
    配唱 编写 編寫 吉他 贝斯 貝斯 鼓 钢琴 鋼琴 键盘 鍵盤 弦乐 弦樂 提琴 笛 箫 古筝 琵琶 二胡 乐队 封面
    设计 曲绘 调教 调校 视频 翻译 翻譯 推广 宣传 营销 版权 版權 鸣谢 音乐 音樂 编辑 工程 总监 文案 美工"""
)
_CJK_QUALIFIERS = _any_of(
    "人 师 師 室 棚 者 方 总 總 原 翻 主 伴 电 木 大 中 小 子 公司 助理 联合 执行 改编 特别 处理 版"
)
_ROLE = re.compile(rf"(?<![a-z])(?:{_ROLES})(?![a-z])|{_CJK_ROLES}", re.IGNORECASE)
_LABEL_PART = re.compile(
    rf"(?<![a-z])(?:{_ROLES}|{_QUALIFIERS})(?![a-z])|{_CJK_ROLES}|{_CJK_QUALIFIERS}|[\W\d]", re.IGNORECASE
)
_CJK_ROLE = re.compile(_CJK_ROLES)
_LABELLED = re.compile(rf"([^:：]{{1,{_LONGEST_LABEL}}})[:：](.*)")
_BY_NAME = re.compile(rf"(.{{1,{_LONGEST_LABEL}}}?) (?i:by) (.+)")
_NAME_PARTICLES = frozenset(("and", "de", "van", "von", "der", "da", "la", "feat.", "ft."))

_NOTICE = re.compile(
    r"https?://|^\W*(?:\w+ ){0,4}www\.[\w-]+\.\w+\S*\W*$|^\W*(?:by )?[\w-]{4,}\.(?:com|net|org)\W*$"
    r"|[©℗]|^\W*(?:copyright|\(c\)) (?:\(c\)|\d{4})|\d{4}.{0,80}all rights reserved"
    r"|^\W*(?:lyrics?|lrc) (?:powered|provided|licensed|courtesy|downloaded|generated|(?:taken )?from \S+\.\w)"
    r"|^\W*source: ?(?:musixmatch|lyricfind|genius)|^submit corrections$|^thanks to .{1,80} these lyrics\W*$"
    r"|lyrics is not for commercial use|^\(\d{10,}\)$|^[~=*-]+ ?(?:the )?end ?[~=*-]+$"
    r"|未经.{0,12}(?:许可|授权).{0,4}不得|未經.{0,12}(?:許可|授權).{0,4}不得"
    r"|享有本.{0,6}著作权|^\W*版权所有|歌词(?:来源|贡献者)|^\W*(?:以下)?歌词(?:翻译)?由.{1,20}(?:提供|生成)"
    r"|^\W*(?:sorry\W+)?(?:no lyrics(?: (?:found|available|yet))?|lyrics (?:are )?(?:not |un)(?:found|available))\W*$"
    r"|^\W*lyrics for this song have yet to be|^\W*lyrics:\W*$|^#+ lyrics$|^```\w*$"
    r"|\b(?:not|n't) (?:licensed|authori[sz]ed|in a position|able) to (?:display|show) (?:the|these)(?: full)? lyrics"
    r"|^\W*(?:we are|we're) not licensed to display|^\W*we (?:do not|don't) have (?:the )?lyrics for"
    r"|^\W*[暂暫][无無]歌[词詞]\W*$",
    re.IGNORECASE,
)
_SAYS_INSTRUMENTAL = re.compile(
    r"\W*(?:此歌曲为没有填词的)?[纯純]音[乐樂]\W*(?:[请請]您?欣[赏賞])?\W*"
    r"|\W*this (?:song|track) is (?:an )?instrumental\W*",
    re.IGNORECASE,
)

_PAGE_HEADER = re.compile(
    r"\A\d+ ?Contributors?(?:[^\[]{0,1000}?Lyrics)?(?:[^\[]{0,2000}?… ?Read More)?\s*"
    r"|\A[^\n\[]{1,200} Lyrics(?=\[)"
    r'|\A"[^\n]{1,100}" lyrics\n+[^\n]{1,100} Lyrics\n+"[^\n]{1,100}"\n'  # AZLyrics
    r"|\A\[(?:Letra d[eo]|Paroles de|Songtext zu|Testo di|Текст песни|Tekst piosenki) [^\n\]]{1,200}\]"  # Genius
    r"|\A(?:Sure\W+)?Here (?:are|is) the [^\n]{0,40}(?:lyrics|transcription)[^\n]{0,100}:\n"  # a chat model
    r"|\A(?:[a-z]{3}|XXX)\|\|"  # the language of a tag, as Mp3tag shows it
    r"|\A# Languages?\n[\w, -]{1,40}\n+(?=# Lyrics)"  # as ACE-Step's transcriber answers
)
_PAGE_FOOTER = re.compile(r"(?<!\d)\d{0,6}(?:\.\dK)?Embed(?:Share URLCopyEmbedCopy)?\Z")
_ADVERT = re.compile(
    r"See [^\n]{1,80}? Live\n?Get tickets as low as \$\d+|You might also like(?=\n|\Z|\[|[A-Z(]|\d*Embed)"
)
_CUT_SHORT = re.compile(r"\n\.\.\.\n+\*+ This Lyrics is NOT for Commercial use")
_LINE_BREAK = re.compile(r"<br ?/?>\n?|</p>\n?", re.IGNORECASE)
_STYLE_TAG = re.compile(r"</?(?:i|b|u|em|strong|p|div|span|font)(?: [a-z-]+=[^<>\n]{1,200})?>", re.IGNORECASE)
_BOLD_LINE = re.compile(r"^\*\*([^*\n]{1,100})\*\*$", re.MULTILINE)
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}|#\d{2,6}|#x[\da-fA-F]{2,5});")


def without_page(text: str) -> str:
    """Return lyrics without the HTML, header, footer and adverts of the page that they were copied from.

    >>> without_page("3 ContributorsRain Lyrics[Verse]<br>I&#39;m here\\nYou might also likeAnd wait12Embed")
    "[Verse]\\nI'm here\\nAnd wait"

    Raises:
        InvalidRecord: The site gave only the first part of the lyrics.
    """
    if "\n" not in text:
        text = text.replace("\\r\\n", "\n").replace("\\n", "\n")
    if _CUT_SHORT.search(text):
        raise InvalidRecord("lyrics cut short", "the site gave only their start; fetch the whole lyrics")
    text = _STYLE_TAG.sub("", _LINE_BREAK.sub("\n", text))
    text = _BOLD_LINE.sub(r"\1", text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    lines = (_ADVERT.sub("\0", text)).split("\n")
    text = "\n".join(line.replace("\0", "") for line in lines if not line or line.strip("\0"))
    return _PAGE_FOOTER.sub("", _PAGE_HEADER.sub("", text)).strip()


def says_instrumental(line: str) -> bool:
    """Return whether a line is a lyrics site's notice that the song has no words."""
    return len(line) <= _LONGEST_CREDIT and bool(_SAYS_INSTRUMENTAL.fullmatch(line))


def unsung_lines(lines: Sequence[str], names: Collection[str] = ()) -> set[int]:
    """Return the numbers of the lines that are credits or notices. `names` are the song's title and artist.

    A line such as "Music: all I need" may be sung, so most credits count only before or after the song's words.

    >>> sorted(unsung_lines(["Rain - Ann", "作词 : Ann", "[Verse]", "Written by the wind", "Produced by Bo Kim"]))
    [0, 1, 4]
    """
    unsung = {number for number, line in enumerate(lines) if _is_never_sung(line)}
    worded = [number for number, line in enumerate(lines) if has_words(line) or _is_credit(line)]
    if len(worded) > 1 and _is_heading(lines[worded[0]], lines[worded[1]], names):
        unsung.add(worded[0])
    for numbers in (worded, reversed(worded)):
        follows_credit = False
        for number in numbers:
            line = lines[number]
            if not (number in unsung or _is_credit(line) or (follows_credit and _may_be_credit(line))):
                break
            unsung.add(number)
            follows_credit = True
    return unsung


def _is_never_sung(line: str) -> bool:
    if len(line) > _LONGEST_CREDIT:
        return False
    if _NOTICE.search(line) or says_instrumental(line):
        return True
    labelled = _LABELLED.fullmatch(line)
    return bool(labelled and _CJK_ROLE.search(labelled[1]) and _is_role(labelled[1]) and has_words(labelled[2]))


def _is_credit(line: str) -> bool:
    if len(line) > _LONGEST_CREDIT:
        return False
    if line.startswith("["):  # [Produced by Ann] is a credit, but [Guitar: solo] directs the song
        by_name = _BY_NAME.fullmatch(line.strip("[]"))
        return bool(by_name and line.endswith("]") and _is_role(by_name[1]))
    labelled = _LABELLED.fullmatch(line)
    if labelled and _is_role(labelled[1]):
        return True
    by_name = _BY_NAME.fullmatch(line)
    return bool(by_name and _is_role(by_name[1]) and _is_name(by_name[2]))


def _may_be_credit(line: str) -> bool:
    """Return whether a line that stands among credits is one too, though we do not know all of its label."""
    labelled = _LABELLED.fullmatch(line)
    if not labelled or not _is_name(labelled[2]) or labelled[1].endswith(("说", "說")):
        return False
    return labelled[1].endswith(" ") or bool(_ROLE.search(labelled[1]))


def _is_role(label: str) -> bool:
    return bool(_ROLE.search(label)) and not _LABEL_PART.sub("", label)


def _is_name(text: str) -> bool:
    words = text.split()
    return bool(words) and all(not word[0].islower() or word in _NAME_PARTICLES for word in words)


def _is_heading(first: str, second: str, names: Collection[str]) -> bool:
    """Return whether the first line names the song. A title alone is often the first thing sung."""
    if len(first) > _LONGEST_CREDIT:
        return False
    parts = {part.strip().casefold() for part in re.split(" [-–—] ", first)}
    is_named = not parts.isdisjoint(name.casefold() for name in names)
    if len(parts) > 1:
        return (is_named and _is_name(first)) or _is_credit(second)
    return (first.endswith(" Lyrics") and _is_name(first)) or (is_named and _is_credit(second))
