"""`check` compares labels with each family's prompts. A sound set-up passes, and each planted fault is found."""

import pytest
import torch
from transformers import AutoModelForSpeechSeq2Seq

import polycorpus
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.speech import save_tiny_csm
from support import codec_lms, dna, speech, vision
from support.checking import editing, found, tiny, tunes, windows, with_midi
from support.vision_families import tiny_processor

CODE = "labels_disagree_with_generation"
FAMILIES = ("vision", "whisper", "csm", "codec_lm", "midi", "dna")


def questions():
    def exchange(answer):
        return [vision.say("user", "How many?"), vision.say("assistant", answer)]

    talks = [exchange("12 of them"), exchange("Seven.") + exchange("8 or so")]
    return [{"id": f"talk{n}", "messages": talk, "images": [vision.picture(n)]} for n, talk in enumerate(talks)]


def clip(seed, seconds):
    return {"array": speech.noise(seed, seconds), "sampling_rate": speech.RATE}


def dialogues():
    messages = [speech.message(0, "Hello."), speech.message(1, "Hi there."), speech.message(0, "Hello.")]
    audios = [clip(n, 0.6) for n in range(3)]
    return [
        {"id": str(mask), "messages": messages, "audios": audios, "training_mask": mask}
        for mask in ([1, 1, 1], [0, 1, 1])
    ]


@pytest.fixture(scope="module")
def setups(tmp_path_factory):
    stock, whisper, csm = vision.stock_processor("llava"), *map(tmp_path_factory.mktemp, ("whisper", "csm"))
    save_tiny_whisper(whisper, seconds=1)
    save_tiny_csm(csm)
    codec_lm, bases = codec_lms.toy_processor(), polycorpus.DNAProcessor(dna.bpe_tokenizer())
    return {
        "vision": (
            vision.tiny_model(stock),
            polycorpus.DataCollatorForVisionChat(polycorpus.VisionChatProcessor.wrap(stock)),
            questions(),
        ),
        "whisper": (
            AutoModelForSpeechSeq2Seq.from_pretrained(whisper),
            polycorpus.DataCollatorForASR(polycorpus.ASRProcessor.from_pretrained(whisper, language="en")),
            [
                {"id": "en", "text": "Hello there", "audio": clip(0, 0.5)},
                {"id": "de", "text": "Guten Tag", "audio": clip(1, 0.5), "language": "de"},
            ],
        ),
        "csm": (
            polycorpus.CSMForTraining.from_pretrained(csm),
            polycorpus.DataCollatorForCSM(polycorpus.CSMProcessor.from_pretrained(csm)),
            dialogues(),
        ),
        "codec_lm": (
            tiny("LlamaForCausalLM", codec_lm.vocab_size),
            polycorpus.DataCollatorForCodecLM(codec_lm),
            dialogues(),
        ),
        "midi": (*with_midi(transpose=2)[:2], tunes(2)),
        "dna": (
            tiny("LlamaForCausalLM", bases.vocab_size),
            polycorpus.DataCollatorForDNA(bases, objective="clm"),
            [*windows(1), {"id": "gap", "seq": "ACGTTGCA" * 4 + "NNNN" + "GATTACA"}],
        ),
    }


def without_label(number):
    """An edit that takes one label from each sequence, counted among its labels."""

    def edit(batch):
        labels = batch["labels"].clone()
        for row in labels:
            places = (row.reshape(len(row), -1)[:, 0] != -100).nonzero()[:, 0]
            row[places[number]] = -100
        return {"labels": labels}

    return edit


@pytest.mark.parametrize("family", FAMILIES)
def test_sound_rows_pass_plain_or_processed(family, setups):
    model, collator, rows = setups[family]
    for form in (rows, polycorpus.process(rows, collator.processor)):
        checkup = polycorpus.check(model, collator, form)
        assert checkup.problems == [] and not any("compar" in note.lower() for note in checkup.notes)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_that_lacks_a_label(family, setups):
    model, collator, rows = setups[family]
    first = {"whisper": 3, "midi": 1, "dna": 1}.get(family, 0)  # these have labels on their prompts too
    rows = polycorpus.process(rows, collator.processor)
    for offset in (0, 2):
        problems = found(model, editing(collator, without_label(first + offset)), rows)
        assert list(problems) == [CODE] and f"token {offset + 1} of an answer" in problems[CODE]


@pytest.mark.parametrize("family", ["vision", "csm", "codec_lm"])
def test_only_the_last_turn_lacks_its_end(family, setups):
    model, collator, rows = setups[family]
    assert CODE in found(model, editing(collator, without_label(-1)), rows[1:])


@pytest.mark.parametrize("family", FAMILIES)
def test_another_prompt_than_at_inference(family, setups):
    model, collator, rows = setups[family]
    key, token = (
        ("labels", collator.processor.tokenizer.convert_tokens_to_ids("<|translate|>"))
        if family == "whisper"
        else ("input_ids", 3)
    )

    def edit(batch):
        ids = batch[key].clone()
        if family == "csm":
            ids[..., -1] = ids[..., -1].masked_fill(ids[..., -1] == ids[0, :, -1].max(), token)
        else:
            ids = ids.masked_fill(ids == ids[0, int(family == "whisper")], token)
        return {key: ids}

    assert "do not have the prompt" in found(model, editing(collator, edit), rows)[CODE]


def test_cutting_augmenting_and_training_on_all_are_no_faults(setups):
    model, collator, rows = setups["vision"]
    for options in ({"max_length": 45}, {"train_on": "all"}):
        assert CODE not in found(model, polycorpus.DataCollatorForVisionChat(collator.processor, **options), rows)
    processor = polycorpus.MidiProcessor(condition_on={"key": ["C", "D"]})
    collator = polycorpus.DataCollatorForMidi(processor, max_length=40, transpose=2)
    assert (
        found(tiny("LlamaForCausalLM", processor.vocab_size), collator, [row | {"key": "C"} for row in tunes(3)]) == {}
    )


def test_a_wrapper_may_change_the_rows(setups):
    model, collator, rows = setups["vision"]

    def with_system_prompt(some):
        return collator([row | {"messages": [vision.say("system", "Count."), *row["messages"]]} for row in some])

    assert found(model, with_system_prompt, rows) == {}


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3_5_nothink"])
def test_conversations_that_become_several_rows(template):
    processor = polycorpus.VisionChatProcessor.wrap(tiny_processor("qwen3_5", template))
    collator, rows = polycorpus.DataCollatorForVisionChat(processor), questions()
    rows[1]["messages"][1]["reasoning_content"] = "Hm."
    greeting = [vision.say("assistant", "Hi."), *rows[0]["messages"], vision.say("user", "Thanks.")]
    rows.append({"id": "greeting", "messages": greeting, "images": []})
    model = tiny("LlamaForCausalLM", len(processor.tokenizer))
    for form in (rows, polycorpus.process(rows, processor)):
        assert CODE not in found(model, collator, form)
        assert CODE in found(model, editing(collator, without_label(0)), form)


def test_the_wrong_language_for_whisper(setups):
    model, collator, rows = setups["whisper"]
    english, german = collator.processor.tokenizer.convert_tokens_to_ids(["<|en|>", "<|de|>"])
    all_english = editing(
        collator, lambda batch: {"labels": torch.where(batch["labels"] == german, english, batch["labels"])}
    )
    assert "1 of the 2 rows compared. In row 'de'" in found(model, all_english, rows)[CODE]
