"""Predicting speech, MIDI and songs, and with a user's own family. All weights are random."""

import io

import datasets
import numpy as np
import pretty_midi
import pytest
import torch
from transformers import CsmForConditionalGeneration, LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification

import polycorpus
from polycorpus import CorpusError, CSMProcessor, DataCollatorForCSM, MidiProcessor
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.speech import save_tiny_csm, tiny_mimi
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.midi import played, song
from support.pretend_gpu import pretend_gpu
from support.speech import message, noise, samples_of
from support.speech_recognition import save_tiny_ctc

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def llama(vocab_size, cls=LlamaForCausalLM, **settings):
    torch.manual_seed(0)
    return cls(LlamaConfig(vocab_size=vocab_size, initializer_range=0.3, eos_token_id=None, **SIZES, **settings)).eval()


def predictions(*arguments, **settings):
    return list(polycorpus.predict(*arguments, **settings)["prediction"])


def prompts(predictor, row):
    return [piece.content.prompt for piece in predictor.pieces({"id": "a", **row})]


@pytest.fixture(scope="module")
def codec_lm():
    processor = polycorpus.CodecLMProcessor(byte_tokenizer(template="<s> $A"), tiny_mimi(), num_codebooks=2)
    return llama(processor.vocab_size), processor


@pytest.mark.slow
def test_a_codec_lm_speaks_what_generate_does_whatever_the_batch(codec_lm):
    model, processor = codec_lm
    texts = ["Hi.", "A longer sentence."]
    found = predictions(model, processor, texts, do_sample=False, max_new_tokens=6)
    for text, cell in zip(texts, found, strict=True):
        ids = model.generate(**processor(text), max_new_tokens=6, prefix_allowed_tokens_fn=processor.allowed_tokens)
        np.testing.assert_array_equal(samples_of(cell), processor.decode(ids)[0]["audio"])
    drawn = predictions(model, processor, texts, max_new_tokens=6)
    assert drawn == predictions(model, processor, texts, max_new_tokens=6, batch_size=1) != found


def test_a_prompt_is_the_start_of_a_training_row_and_holds_only_its_context(codec_lm):
    model, processor = codec_lm
    predictor = make_predictor(model, processor)
    messages = [message(0, "Context."), message(1, "Answer."), message(0, "Another.")]
    row = {"messages": messages, "audios": [noise(seed) for seed in range(3)], "training_mask": [0, 1, 1]}
    trained = processor.encode_row(row)
    first, second = prompts(predictor, row)
    np.testing.assert_array_equal(first, trained["input_ids"][: trained["label_mask"].argmax()])
    assert [turn["text"] for turn in processor.decode(second)] == ["Context.", "Another."]
    (asked,) = prompts(predictor, {"messages": [messages[0], message(1, "Answer.", False)], "audios": [noise(0)]})
    np.testing.assert_array_equal(asked, first)


def test_a_speaker_has_the_number_of_training(codec_lm, monkeypatch):
    model, processor = codec_lm
    monkeypatch.setattr(processor, "_voices", {"Ann": 0, "Bo": 1})
    expected = processor("Hi.", 1)["input_ids"][0]
    renumbered = {"messages": [message(0, "Hi.")], "speakers": ["Bo"], "audios": [noise(0)]}
    for row, settings in (
        ({"text": "Hi.", "speaker": "Bo"}, {}),
        (renumbered, {}),
        ({"text": "Hi."}, {"speaker": "Bo"}),
    ):
        np.testing.assert_array_equal(prompts(make_predictor(model, processor, **settings), row)[0], expected)
    with pytest.raises(CorpusError, match="'Cy'; give one of Ann, Bo"):
        predictions(model, processor, ["Hi."], speaker="Cy")
    with pytest.raises(CorpusError, match="has not learned to speak"):
        predictions(llama(300), processor, ["Hi."])


@pytest.mark.slow
def test_csm_speaks_what_generate_does_and_hears_its_context_as_in_training(tmp_path):
    save_tiny_csm(tmp_path)
    model, processor = CsmForConditionalGeneration.from_pretrained(tmp_path), CSMProcessor.from_pretrained(tmp_path)
    before = model.depth_decoder.generation_config.to_dict()
    (found,) = predictions(model, processor, [{"text": "Hi.", "speaker": 1}], do_sample=False, max_new_tokens=2)
    assert model.depth_decoder.generation_config.to_dict() == before
    no_codes = list(range(model.config.codec_config.codebook_size, model.config.vocab_size))
    greedy = {
        f"{part}{name}": value
        for part in ("", "depth_decoder_")
        for name, value in [("do_sample", False), ("suppress_tokens", no_codes)]
    }
    ids = processor.tokenizer("[1]Hi.", return_tensors="pt")["input_ids"]
    np.testing.assert_array_equal(
        samples_of(found), processor.decode(model.generate(ids, max_new_tokens=2, **greedy))[0]["audio"]
    )

    row = {
        "id": "a",
        "messages": [message(0, "One."), message(1, "Two.")],
        "audios": [noise(0), noise(1)],
        "training_mask": [0, 1],
    }
    predictor = make_predictor(model, processor)
    inputs = predictor._inputs(prompts(predictor, row)[0])
    batch = DataCollatorForCSM(processor)([row])
    logits = polycorpus.CSMForTraining.from_pretrained(tmp_path)(
        batch["input_ids"], attention_mask=batch["attention_mask"]
    ).logits
    torch.testing.assert_close(model(**inputs).logits, logits[:, : inputs["attention_mask"].shape[1]])
    drawn = predictions(model, processor, [row, row | {"id": "b"}, row], max_new_tokens=2)
    assert drawn[0] == drawn[2] != drawn[1] and len(samples_of(drawn[0])) == 2 * 1920


def test_midi_goes_on_from_a_piece_or_starts_from_conditions(tmp_path):
    processor = MidiProcessor(condition_on={"composer": ["Bach", "Liszt"]})
    model = llama(processor.vocab_size)
    (tmp_path / "a.mid").write_bytes(song(0))
    predictor = make_predictor(model, processor, prompt_tokens=40)
    start = processor(song(0), conditions={"composer": "Liszt"})["input_ids"][:41]
    rows = [
        {"midi": song(0), "canonical_composer": "Liszt"},
        predictor.row_for("composer=Liszt"),
        predictor.row_for(""),
    ]
    starts = [piece.content.ids for row in rows for piece in predictor.pieces({"id": "a", **row})]
    assert starts == [start, start[:2], processor.prompt()["input_ids"][0].tolist()]
    (cell,) = predictions(model, processor, [str(tmp_path / "a.mid")], prompt_tokens=40, max_new_tokens=1)
    assert played(pretty_midi.PrettyMIDI(io.BytesIO(cell["bytes"])))[:3] == played(processor.decode(start))[:3] != []
    with pytest.raises(CorpusError, match="neither a MIDI file nor conditions"):
        predictor.row_for("something like Bach")


@pytest.mark.slow
def test_a_song_is_the_pipelines_for_all_that_the_row_says():
    from polycorpus.scripts.demos.music import tiny_acestep

    pipeline = tiny_acestep()
    row = {"id": "a", "caption": "jazz", "lyrics": "la la", "language": "German", "bpm": 90, "key": "C minor"}
    (cell,) = predictions(pipeline, None, [row | {"duration": 0.2}], num_inference_steps=2, guidance_scale=1)
    generator = torch.Generator().manual_seed(make_predictor(pipeline, None).seed_of(row))
    settings = {"bpm": 90, "keyscale": "C minor", "num_inference_steps": 2, "guidance_scale": 1, "generator": generator}
    np.testing.assert_array_equal(samples_of(cell).T, pipeline("jazz", "la la", 0.2, "de", **settings).audios[0])


class Letters(polycorpus.CorpusProcessor):
    kinds = ("dna",)

    def features(self):
        return {"input_ids": datasets.List(datasets.Value("int16"))}

    def encode_row(self, row):
        return {"input_ids": list(row["seq"].encode())}


class LettersCollator(polycorpus.SequenceCollator):
    kind = "dna"
    processed_columns = ("input_ids",)
    question: int = polycorpus.option(0, "so many letters have no label")

    def collate(self, rows, draws):
        assert not draws.training.any()
        ids = [list(row["input_ids"]) for row in rows]
        return self.token_batch(ids, [[-100] * self.question + each[self.question :] for each in ids])


def test_a_users_family_predicts_through_its_collator():
    sequences = ["ACGTAC", "GGA"]
    rows, ids = [{"seq": each} for each in sequences], [torch.tensor([list(each.encode())]) for each in sequences]
    with pytest.raises(CorpusError, match="polycorpus.register"):
        predictions(llama(128), Letters(), rows)
    polycorpus.register("letters", processor=Letters, collator=LettersCollator)
    model = llama(128)
    for question, end in ((0, None), (2, 2)):  # with labels on only its end, the model is not shown that end
        expected = [model.generate(each[:, :end], max_new_tokens=3)[0, -3:].tolist() for each in ids]
        assert predictions(model, Letters(), rows, max_new_tokens=3, question=question) == expected
    classifier = llama(128, LlamaForSequenceClassification, pad_token_id=0)
    assert predictions(classifier, Letters(), rows) == [f"LABEL_{classifier(each).logits.argmax()}" for each in ids]
    assert np.shape(predictions(model, Letters(), rows, embeddings=True)) == (2, 16)
    with pytest.raises(CorpusError, match="Give polycorpus.register a function"):
        predictions(torch.nn.Linear(1, 1), Letters(), rows)

    def count(model, processor, batch):
        assert "labels" not in batch
        return batch["attention_mask"].sum(1)

    polycorpus.register("letters", processor=Letters, collator=LettersCollator, predict=count)
    assert predictions(model, Letters(), rows) == [6, 3]


@pytest.mark.slow
def test_predictions_on_a_pretended_gpu_are_those_on_the_cpu(tmp_path):
    save_tiny_whisper(tmp_path / "whisper", seconds=1)
    save_tiny_ctc(tmp_path / "ctc", masks=True)
    clips = [{"audio": {"array": noise(seed, 0.3 + seed), "sampling_rate": 24_000}} for seed in range(2)]
    cases = [
        (polycorpus.load_model(tmp_path / name), polycorpus.ASRProcessor.from_pretrained(tmp_path / name), clips, more)
        for name, more in [("whisper", {"max_new_tokens": 2}), ("ctc", {}), ("ctc", {"embeddings": True})]
    ]
    dna = (polycorpus.DNAProcessor(), ["ACGT", "ACGTTGA"])
    cases += [(llama(7), *dna, {"max_new_tokens": 4}), (llama(7), *dna, {"embeddings": True})]
    cases += [(llama(7, LlamaForSequenceClassification, pad_token_id=0), *dna, {})]
    expected = [predictions(*arguments, **settings) for *arguments, settings in cases]
    with pretend_gpu():
        found = [predictions(model.to("cuda"), *arguments, **settings) for model, *arguments, settings in cases]
    assert found == expected
