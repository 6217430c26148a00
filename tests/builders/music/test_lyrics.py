"""Lyrics hold only what is sung. The texts are made up, in the forms that players and lyrics sites write."""

import random

import pytest

from polycorpus.builders.music.lrc import read_lyrics
from polycorpus.errors import InvalidRecord

SUNG = "Rain on glass\nI wait"
TIMED = "[00:02.00]Rain on glass\n[00:04.00]I wait"


@pytest.mark.parametrize(
    "text",
    [
        f"[00:00.00] 作词 : Ann Lee\n[00:00.50] 作曲 : Bo Kim\n[00:01.00] 曼陀林 : 某某\n{TIMED}\n[00:09]混音：李",
        f"[ti:Rain]\n[kana:1a]\n[00:00.00]Rain - Ann\n[00:00.50]Lyrics by：ann\n[00:01.00]Composed by：Bo\n{TIMED}",
        f"[00:00.00]Rain (Live) - Ann\n[00:00.50]词Lyricist：某\n[00:01.00]【未经著作权人许可 不得翻唱】\n{TIMED}",
        f'{{"t":0,"c":[{{"tx":"作词: "}},{{"tx":"Ann"}}]}}\n{TIMED}',
        f"[id:$00000000][hash:ab]\n[madeup:1]\n[00:00.00-1] 作曲 : Bo\n{TIMED}\n[00:08.00]www.example.com",
        f"[00:00.00]작사 : 김\n{TIMED}\n[00:08.00]\n[00:09.00]Synced by Ann",
        "[00:02.00]Rain on glass\n[00:02.00][tr:zh-Hans]雨\n[00:02.00][tt]<0,0><202,5><900>\n[00:04.00]I wait",
        "[00:02.00]Rain on glass\n[00:02.00]雨打玻璃\n[00:04.00]I wait",
        f"{TIMED}\n[00:02.00]Lluvia en el cristal\n[00:04.00]Espero",
        "[00:02.00]Rain on glass\n雨打玻璃\n[00:04.00]I wait\n我等",
        "[00:02.00]Rain on glass / 雨打玻璃\n[00:04.00]I wait（我等）",
        "[2000,900]Rain (2000,300)on (2300,300)glass(2600,300)\n[4000,500](4000,200,0)I (4200,300,0)wait",
        "[2000,900]<0,300,0>Rain <300,300,0>on glass\n[4000,500]<1120,-1120>I wait",
        "[00:02.00]v1: <00:02.00>Rain <00:02.50>on glass\n[00:04.00]女：I [00:04.50]wait",
        "[00:02.000 --> 00:04.000] Rain on glass\n[00:04.000 --> 00:05.000] I wait",
        "1\n00:00:02,000 --> 00:00:04,000\n♪ Rain on\n<i>glass</i> ♪\n\n2\n00:00:04,000 --> 00:00:05,000\nI wait",
        "0:02 Rain on glass\n0:04 I wait",
        "2.0\t3.5\tRain on glass\n4.0\t5.0\tI wait",
        "start\tend\ttext\n2000\t3500\tRain on glass\n4000\t5000\tI wait",
        "<|en|><|2.00|> Rain on glass<|3.50|><|4.00|> I wait<|5.00|>",
        "[00:00.00]♪\n[00:01.00]Ann：\n[00:02.00]♪ Rain on glass ♪\n[00:04.00]I wait\n[00:09.00]by Example.com",
        "[00:02.00]Rain on glass 雨打玻璃\n[00:04.00]I wait 我等",
        "WEBVTT\n\n00:00.000 --> 00:02.000\n[Music]\n\n00:02.000 --> 00:03.990\n \nRain<00:02.5><c> on glass</c>\n\n"
        "00:03.990 --> 00:04.000\nRain on glass\n \n\n00:04.000 --> 00:05.000\nRain on glass\nI wait",
        '<tt xmlns="http://www.w3.org/ns/ttml" xmlns:m="http://www.w3.org/ns/ttml#metadata"><body><div>'
        '<p begin="2s" end="3s" m:agent="v1">Rain on glass<span m:role="x-translation">Regen</span></p>'
        '<p begin="4s" end="5s">I wait</p></div></body></tt>',
    ],
)
def test_timed_lyrics(text):
    cells = read_lyrics(text)
    assert (cells["lyrics"], cells["lyric_times"]) == (SUNG, [2, 4])


@pytest.mark.parametrize(
    "text",
    [
        f"27 ContributorsTranslationsDeutschRain Lyrics{SUNG}3Embed",
        f"1 ContributorRain LyricsA song about… Read More\xa0\n{SUNG}You might also likeEmbed",
        "Rain Lyrics\nRain on glass\nSee Ann LiveGet tickets as low as $17You might also like\nI wait",
        f"Title: Rain\nArtist: Ann\n\n{SUNG}\n\nWriter(s): Ann Lee\nLyrics powered by www.example.com",
        f"[Produced by Bo]\n{SUNG}\n\nSource: Musixmatch\nSongwriters: Ann / Bo\n© 2001 Example",
        f"{SUNG}\n\n******* This Lyrics is NOT for Commercial use *******\n(1409617829201)",
        f"[ar:Ann]\nWords and Music by Ann Lee\n{SUNG}\nhttps://example.com/rain",
        "<p>Rain on <i>glass</i><br />\nI&#32;wait</p>",
        "[Am]Rain on [G7]glass\nI [C]wait",
        "Rain on glass\\nI wait",
        f"{SUNG}\n\nSongwriters: Ann / Bo\nRain lyrics © Example",
        "Capo 2\nAm     G\nRain on glass\nF  C/E\nI wait\ne|---0---3---|",
        "{title: Rain}\n{soc}\n[G]Rain on [C]glass\nI wait\n{eoc}",
        "#TITLE:Rain\n#BPM:200\n: 0 4 5 Rain \n: 4 4 5 on gla\n* 8 4 5 ~ss\n- 14\n: 16 4 5 I\n: 20 4 5  wait\nE",
        f"# Languages\nen\n\n# Lyrics\n{SUNG}",
        f"Here are the lyrics of the song:\n\n{SUNG}",
        f"eng||{SUNG}",
    ],
)
def test_lyrics_from_a_page(text):
    assert read_lyrics(text)["lyrics"] == SUNG


@pytest.mark.parametrize(
    "text",
    [
        "[Verse 1: Ann & Bo]\nRain <3\n\n[Guitar: solo]\n[A]\n(oh oh)\n[chorus: both]\nla",
        "Written by the wind\nMusic: all I need\nAnd I said: stay\nYou might also like me\nProduced by my fears",
        "3:15 in the morning\nI wait\nand wait",
        "Rain - my only rain\nla la",
        "A B C\nD E F G\nAm I wrong",
        "Oh baby\n我爱你\n下雨了\nI wait",
        "制作人说：再唱一次\n我在录音室里等你",
    ],
)
def test_what_is_sung_stays(text):
    assert read_lyrics(text, names=["Rain"]) == {"lyrics": text}


def test_two_voices_at_once_are_no_translation():
    text = "[Verse: Ann]\n[00:01]one\n[00:01]two\n[00:02]three\n[00:03]four"
    assert read_lyrics(text)["lyrics"] == "[Verse: Ann]\none\ntwo\nthree\nfour"


@pytest.mark.parametrize("text", ["[00:00.00] 作曲 : Bo\n[00:05.00]纯音乐，请欣赏", "[au: instrumental]"])
def test_a_notice_of_an_instrumental(text):
    assert read_lyrics(text) == {"lyrics": "[Instrumental]"}


@pytest.mark.parametrize(
    "text",
    ["1\n00:00:03,000 --> 00:00:02,000\nla", "<?xml?><a/>", "la\n...\n\n*** This Lyrics is NOT for Commercial use"],
)
def test_what_cannot_be_mended_is_invalid(text):
    with pytest.raises(InvalidRecord):
        read_lyrics(text)


def test_stored_lyrics_read_back_as_they_are():
    draw = random.Random(0)
    for _ in range(200):
        choices = ["", "[Chorus]", "la la", "oh <00:01.00>no", "雨", "作词 : 某"]
        text = "\n".join(f"[00:{draw.randrange(20):02}.5]{draw.choice(choices)}" for _ in range(6))
        cells = read_lyrics(text)
        assert "作词" not in cells["lyrics"]
        if cells["lyrics"]:
            assert read_lyrics(cells["lyrics"], cells["lyric_times"]) == cells
