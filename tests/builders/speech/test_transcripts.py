"""A transcript holds only what is said. The audio is synthetic, and the texts are written after each corpus's rules."""

import random

import pytest
from datasets import Dataset

from polycorpus import ASRProcessor, CorpusError, DataCollatorForCSM, process, report
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.builders.speech.transcripts.rate import impossible_rate
from support.speech import skips, srt, texts, toy_processor, write_files
from support.speech_recognition import ctc_processor

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

PLAIN, RECOGNISER = TranscriptCleaner(), TranscriptCleaner(for_recognition=True)
MAPPED = {
    "WELL <COMMA> IS IT <QUESTIONMARK> <SIL>": "WELL, IS IT?",
    "Well, [noise], yes [door slams]. (applause) No *coughs* way": "Well, yes. No way",
    "[vocalized-noise] [laughter-yes] i th[e]- -[th]at [splace/space] them_1 <b_aside>": "yes i th- -at splace them",
    "[laughter] (( maybe )) on t._v. (( )) [mn]": "maybe on t. v.",
    "an L_C_D_ {vocalsound} screen <disfmarker>": "an LCD screen",
    "{BREATH} the(2) {UM} <sil> idea <unk> {COUGH}": "the UM idea",
    "[<door_slam] Mr\\. Li \\,COMMA [phone_ring/]": "Mr. Li COMMA",
    '\\"DOUBLE\\-QUOTE no .PERIOD': "DOUBLE-QUOTE no PERIOD",
    "&-um <I want> [/] I want (.) it &=laughs .": "um I want I want it.",
    "(be)cause xxx doggie@c [: dog] . \x1510_20\x15": "cause doggie.",
    "<s> !SIL HELLO <SPOKEN_NOISE> ++BREATH++ ++UM++ %HESITATION [NOISE] </s>": "HELLO UM",
    "b/ 나는 (7%)/(칠 퍼센트) n/ 좋아": "나는 칠 퍼센트 좋아",
    "(F えー)そうです(笑)ね": "えーそうですね",
    "你好[FIL]世界<sil>[*]【掌声】。": "你好世界。",
    "<speak>Tom &amp; Jo<break time='1s'/>it&#39;s <i>late</i></speak>": "Tom & Jo it's late",
    "<|zh|><|NEUTRAL|><|Speech|><|woitn|>你好": "你好",
    "<|startofprev|> Before.<|startoftranscript|><|en|><|transcribe|><|notimestamps|> Now.<|endoftext|>": "Now.",
    "[_BEG_] Hi.[_TT_150] [BLANK_AUDIO]": "Hi.",
    "language English<asr_text>Hi.": "Hi.",
    "🎼Hello.😊": "Hello.",
    ">> So [00:01:02] it is [inaudible 00:01:05] here. ♪♪": "So it is here.",
    "i [um] want xxx [disfluency] it .": "i um want it.",
    "漢字(かんじ)です": "漢字です",
    "▁HE LL O ▁YOU": "HELLO YOU",
    "<eng><asr><0.00> It rained.<2.50>": "It rained.",
    "[en_us] It ra@@ ined.": "It rained.",
    "[ZH]你好[ZH] [EN]there[EN]": "你好 there",
    "H I | Y O U |": "HI YOU",
    "h i <space> y o u": "hi you",
    "\ufeffTranscript: a **big**\\Nold caf\\u00e9": "a big old café",
    "okay [lah] we saw &John in #Bedok#": "okay lah we saw John in Bedok",
    "so (.) we went (0.5) /inaudible/ home ((laughs))": "so we went home",
    "｜今日《きょう》は晴《は》れ（咳払い）": "今日は晴れ",
}
SPOKEN = [
    "Note: at 10:30, go.",
    "He said: it is John 3:16 (3:16), and/or 50% of R&D.",
    "As he [Oswald] left (the music stopped), it rang.",
    "Eat [your] rice; he went two blocks [back] home.",
    "Is 1 < 2 and 3 > 2? Take 2*3*4 or f(2).",
    "Write to jo@example.com, or open notes.txt",
    "Chapter xxx is at www dot com.",
    "NASA: an agency.",
    "他说：你好（世界）。",
    "영화 <기생충> 좋아",
    "C++ and C# are <<Neu>> here.",
    "10:30 - 11:00 is lunch.",
    "...",
    "NÃO, a MAÇÃ custa 5 €.",
    "[he] read 《红楼梦》 (0.5) times.",
    "1 2 3 4 5 6 7 8 9",
]
REPORTED = {
    "clips/a.wav": "is a file's path",
    "C:\\My Files\\a b.txt": "is a file's path",
    "['hello', 'there']": "is not plain text",
    '{"text": "hello"}': "is not plain text",
    "b'hello'": "is not plain text",
    "[0.00s -> 2.00s] Hi.": "holds times",
    "Ann: Hi. Bo: Hello.": "holds speaker tags",
    "0\t3000\tHi.": "holds times",
    "Hi. #00:00:03-4#": "holds times",
    "a 1 0.10 0.30 hi": "holds times",
    "Ann: hi Bo: hello": "holds speaker tags",
    "JOHN: Hi there.": "holds speaker tags",
    "Hi. >> Hello.": "holds speaker tags",
    "[S1] Hi.": "holds speaker tags",
    "My name is [redacted].": "leaves out spoken words",
    "what the [ __ ] is it": "leaves out spoken words",
    "[Türknall] Wer ist da?": "holds markup",
    "so [lorry reversing] we left": "holds markup",
    "<audio> Hi <X1>": "holds markup",
    "<|im_start|>assistant Hi.": "holds markup",
    "<eng><st_deu> Es regnet.": "holds markup",
    "{0}{75}Hi.": "holds markup",
    "Itâ€™s late.": "has garbled letters",
    "nan": "is not plain text",
    "50258 50259 50359 440 4830 1361 2440 13": "is not plain text",
    "https://example.com/a": "is a file's path",
    "the ⁇ came": "leaves out spoken words",
    "we met /RD-NAME-2/ there": "leaves out spoken words",
}


@pytest.mark.parametrize("written", MAPPED)
def test_markup_becomes_the_words_that_were_said(written):
    for cleaner in (PLAIN, RECOGNISER):
        assert (cleaner.clean(written), cleaner.problem(MAPPED[written])) == (MAPPED[written], None)


@pytest.mark.parametrize("text", SPOKEN)
def test_spoken_text_stays_as_it_is(text):
    assert (RECOGNISER.clean(text), RECOGNISER.problem(text)) == (text, None)


@pytest.mark.parametrize("text", REPORTED)
def test_what_may_be_markup_is_reported(text):
    assert PLAIN.problem(PLAIN.clean(text)).reason == f"transcript that {REPORTED[text]}"


def test_tags_of_synthesis_stay_except_for_a_recogniser():
    text = "Oh <laugh> no [sighs] <long pause> 你好#2"
    assert (PLAIN.clean(text), PLAIN.problem(text), RECOGNISER.clean(text)) == (text, None, "Oh no 你好")
    keeping = TranscriptCleaner(["[s1]", "(laughs)"], for_recognition=True)
    assert (keeping.clean("[S1] Oh (laughs) [noise]"), keeping.problem("[S1] Oh")) == ("[S1] Oh (laughs)", None)


def test_noise_tags_take_no_word_along_wherever_they_stand():
    draw = random.Random(0)
    tags = ["[noise]", "<unk>", "{BREATH}", "(applause)", "<|en|>", "++NOISE++", "[phone rings]", "<SIL>"]
    for _ in range(300):
        words = draw.choices(["yes", "No,", "it's", "well.", "über", "(and so)", "42"], k=draw.randint(1, 6))
        written = " ".join(part for word in words for part in [*draw.sample(tags, draw.randint(0, 2)), word])
        assert PLAIN.clean(written) == " ".join(words)


@pytest.mark.parametrize("unit", ["word ", "你好", "안녕 ", "слово ", "नमस्ते "])
def test_a_rate_is_impossible_in_any_script(unit):
    assert impossible_rate(unit * 12, 3) is None and impossible_rate(unit * 100, 3) and impossible_rate(unit, 300)


def table(*cells):
    rows = [{"audio": f"{number}.wav", "text": text} for number, text in enumerate(cells)]
    return {"m.jsonl": rows} | {row["audio"]: 1 for row in rows}


def test_a_build_a_stream_and_process_give_the_same_rows(load, tmp_path):
    timed = "<|de|><|0.10|> Ja.<|0.40|><|0.50|> Nein.<|0.90|><|0.90|>"
    files = table("A <COMMA> B", "[Ann]: Hi.", "t/2.txt", timed, "<MUSIC>", "[X1] Hi.", "word " * 50, "t/lost.txt")
    write_files(tmp_path, files | {"t/2.txt": "From a\nfile [noise]"})
    rows = load("speech", tmp_path, speakers_per="corpus")["train"]
    assert texts(rows) == [["A, B"], ["Hi."], ["From a file"], ["Ja.", "Nein."]] and not report(rows).unused
    assert (rows[1]["speakers"], rows[3]["starts"], rows[3]["language"]) == (["Ann"], [0.1, 0.5], "de")
    assert [reason for _, reason in skips(rows)] == [
        "clip without speech",
        "transcript that holds markup",
        "impossible rate of speech",
        "transcript that is a file's path",
    ]
    streamed = load("speech", tmp_path, speakers_per="corpus", streaming=True)["train"]
    cells = [{"audio": str(tmp_path / row["audio"]), "text": row["text"]} for row in files["m.jsonl"]]
    cells[2]["text"] = str(tmp_path / "t/2.txt")
    for others in (streamed, process(Dataset.from_list(cells), kind="speech", speakers_per="corpus")):
        assert [(row["messages"], row["starts"]) for row in others] == [
            (row["messages"], row["starts"]) for row in rows
        ]


def test_names_are_labels_where_most_transcripts_open_with_one(load, tmp_path):
    most = load("speech", write_files(tmp_path / "a", table("Ann: One.", "Bo Li: Two.", "Ann: Three.")))["train"]
    assert (texts(most), most["speakers"]) == ([["One."], ["Two."], ["Three."]], [["Ann"], ["Bo Li"], ["Ann"]])
    few = load("speech", write_files(tmp_path / "b", table("Paris: A city.", "Two.", "Three.")))["train"]
    assert texts(few)[0] == ["Paris: A city."]


def test_a_clips_id_is_no_part_of_its_words(load, tmp_path):
    written = {"utt_01": "utt_01 one", "utt_02": "<s> two </s> (utt_02)", "utt_03": "utt_03", "yes": "yes"}
    files = {f"{id}.txt": text for id, text in written.items()} | {f"{id}.wav": 0.2 for id in written}
    rows = load("speech", write_files(tmp_path, files))["train"]
    assert texts(rows) == [["one"], ["two"], ["yes"]]
    assert skips(rows) == [("utt_03.wav", "transcript that is its clip's name")]


def test_a_manifest_may_name_subtitles(load, tmp_path):
    files = table("subs/x.srt") | {"subs/x.srt": srt((0.1, 0.4, "One."), (0.5, 0.9, "Two."))}
    (row,) = load("speech", write_files(tmp_path, files))["train"]
    assert (texts([row]), row["starts"]) == ([["One.", "Two."]], [0.1, 0.5])


def test_kept_tags_reach_a_collator(load, tmp_path):
    write_files(tmp_path, table("[S1] Oh (laughs)"))
    with pytest.raises(CorpusError, match="keep_tags"):
        load("speech", tmp_path)
    processor, keep = toy_processor(), {"keep_tags": ["[S1]", "(laughs)"]}
    plain, built = (load("speech", tmp_path, processor=each, **keep)["train"] for each in (None, processor))
    collator = DataCollatorForCSM(processor)
    assert texts(plain) == [["[S1] Oh (laughs)"]]
    assert collator([plain[0]])["input_ids"].tolist() == collator([built[0]])["input_ids"].tolist()


def test_a_recogniser_keeps_the_tags_of_its_vocabulary(load, tmp_path):
    processor = ASRProcessor.wrap(ctc_processor(tmp_path, [*"ABNO", "[noise]"]))
    write_files(tmp_path / "in", table("no [noise] <laugh> [cough] ab"))
    (row,) = load("speech", tmp_path / "in", processor=processor)["train"]
    assert processor.decode(row["labels"], labels=True) == "NO [noise] AB"


def test_real_transcripts_raise_no_alarm(real_data, load):
    for name in ("ljspeech", "coqui", "formats", "fsdd", "passage", "lhotse", "librispeech"):
        cleaned, written = (load("speech", real_data / "speech" / name, validate_clips=each) for each in (True, False))
        assert [texts(rows) for rows in cleaned.values()] == [texts(rows) for rows in written.values()]
