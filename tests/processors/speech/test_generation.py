"""Each token from the end of the inference prompt through the end token has a label."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import (
    AutoProcessor,
    GenerationConfig,
    LlamaForCausalLM,
    LogitsProcessor,
    PreTrainedTokenizerFast,
    WhisperForConditionalGeneration,
)

from polycorpus import (
    ASRProcessor,
    CodecLMProcessor,
    CSMProcessor,
    DataCollatorForASR,
    DataCollatorForCodecLM,
    DataCollatorForCSM,
)
from polycorpus.errors import OptionError
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.codec_lm import save_tiny_llama
from polycorpus.scripts.demos.speech import save_tiny_csm
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.codec_lms import SizedCodec, tiny_codec
from support.speech import message, noise
from support.speech_recognition import talk

PIECES = ["7", "42", " ", "  ", "hello", "Grüß", "你好", "ሰላም", "привет", "\n", '"', "10:30", "]", "</s>", "(a)"]
CHAT = "{{ bos_token }}{% for each in messages %}{{ each.role }}\n{{ each.content }}{{ eos_token }}\n{% endfor %}"


def random_texts(count):
    random = np.random.default_rng(0)
    joined = ("".join(random.choice(PIECES, random.integers(1, 5))) for _ in range(count))
    return ["7", " 7", *filter(str.strip, joined)]


def built_row(speaker, text, audio):
    """A row as the builder gives it with `validate_clips=False`. A collator would clean the text of any other."""
    said = message(speaker, text) | {"role": str(speaker)}
    turn = {"messages": [said], "speakers": [str(speaker)], "training_mask": [True], "audios": [audio]}
    return {"id": "a", "source": "a.wav", "split": "train", **turn}


def merging_tokenizer(style):
    """A BPE whose merges cross the edges of words, as bytes or with SentencePiece's marks for spaces."""
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    if style == "bytes":
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    else:
        core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = trainers.BpeTrainer(vocab_size=150, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    core.train_from_iterator([f"[0]{text} {text}" for text in random_texts(99)], trainer)
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", unk_token="<unk>")


@pytest.fixture(params=["plain", "bytes", "pieces"])
def tokenizer(request):
    return byte_tokenizer() if request.param == "plain" else merging_tokenizer(request.param)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "width"), [("default", 3), ("orpheus", 7), pytest.param("llasa", 1, marks=pytest.mark.slow)]
)
def test_a_codec_lm_has_labels_from_its_prompt_to_its_end(tokenizer, layout, width):
    tokenizer.chat_template = CHAT
    processor = CodecLMProcessor(tokenizer, SizedCodec(), width, layout)
    processor.configure_generation(config := GenerationConfig(eos_token_id=[1, 2]))
    collator = DataCollatorForCodecLM(processor)
    for number, text in enumerate(random_texts(12)):
        speaker = "tara" if layout == "orpheus" else number
        batch = collator([built_row(speaker, text, noise(number))])
        ids, labels = batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
        prompt = processor(text, speaker)["input_ids"][0].tolist()
        answer = slice(len(prompt), ids.index(config.eos_token_id) + 1)
        assert ids[: len(prompt)] == prompt and set(labels[: len(prompt)]) == {-100}
        assert labels[answer] == ids[answer] and len(ids[answer]) == 10 * width + 1


def test_csm_has_labels_from_its_prompt_to_its_end_frame(tokenizer):
    processor = CSMProcessor(tokenizer, SizedCodec())
    collator = DataCollatorForCSM(processor, amortization_ratio=1)
    for number, text in enumerate(random_texts(12)):
        batch = collator([built_row(number, text, noise(number))])
        prompt = processor(text=text, speaker_id=number)["input_ids"][0]
        ids, labels = batch["input_ids"][0], batch["labels"][0]
        assert torch.equal(ids[: len(prompt)], prompt) and (labels[: len(prompt)] == -100).all()
        assert torch.equal(labels[len(prompt) :, :32], ids[len(prompt) :, :32])
        assert len(ids) == len(prompt) + 11 and not ids[-1].any()


def test_csms_text_is_the_stock_templates_prompt(tmp_path):
    save_tiny_csm(tmp_path)
    stock, processor = AutoProcessor.from_pretrained(tmp_path), CSMProcessor.from_pretrained(tmp_path)
    for text in (text for text in random_texts(12) if "</s>" not in text):
        chat = [{"role": "3", "content": [{"type": "text", "text": text}]}]
        prompt = stock.apply_chat_template(chat, tokenize=True, return_dict=True)["input_ids"]
        assert torch.equal(processor(text=text, speaker_id=3)["input_ids"][..., 32], prompt)


class Follow(LogitsProcessor):
    """Picks the next label, unless the generation settings have banned it."""

    def __init__(self, labels):
        self.labels, self.written = labels, None

    def __call__(self, input_ids, scores):
        self.written = input_ids[0, 1:].tolist()
        wanted = self.labels[len(self.written)]
        assert scores[0, wanted].isfinite()
        return scores.index_fill(1, torch.tensor([wanted]), 1e4)


def assert_whisper_can_write_its_labels(model, processor, text):
    batch = DataCollatorForASR(processor)([talk((text, 0.5))])
    follow = Follow(labels := batch["labels"][0].tolist())

    def prefer_the_label(module, inputs, logits):  # the rules for timestamps ban text that the model doubts
        logits[..., : processor.tokenizer.eos_token_id + 1] += 50

    with model.proj_out.register_forward_hook(prefer_the_label):
        model.generate(batch["input_features"], logits_processor=[follow])
    assert follow.written == labels[:-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"language": "de"}, {"language": "zh", "timestamps": True}, {"language": "am", "task": "translate"}]
)
def test_a_saved_whisper_starts_as_its_labels_do_and_may_write_each(tmp_path, options):
    save_tiny_whisper(tmp_path, seconds=1)
    processor = ASRProcessor.from_pretrained(tmp_path, **options)
    config = GenerationConfig.from_pretrained(tmp_path)
    space, *marks = processor.tokenizer.convert_tokens_to_ids(["Ġ", '"', ":", "(", "]"])
    config.begin_suppress_tokens, config.suppress_tokens = [space, config.eos_token_id], [*marks, 257]
    config.language, config.forced_decoder_ids = "fr", [[1, 258]]
    processor.configure_generation(config)
    config.save_pretrained(tmp_path)
    model = WhisperForConditionalGeneration.from_pretrained(tmp_path)
    assert model.generation_config.suppress_tokens == [257]
    for text in random_texts(5):
        assert_whisper_can_write_its_labels(model, processor, text)


def test_whisper_with_no_stated_language_detects_it_and_forgets_an_earlier_runs(tmp_path):
    save_tiny_whisper(tmp_path, seconds=1)
    config = GenerationConfig(language="fr", task="translate", return_timestamps=True)
    ASRProcessor.from_pretrained(tmp_path).configure_generation(config)
    assert (config.language, config.task, config.return_timestamps) == (None, "transcribe", False)
    assert config.lang_to_id["<|de|>"] == 260


@pytest.fixture
def trained(tmp_path):
    """A model for 3 codes a frame, saved with its first tokenizer and no processor."""
    save_tiny_llama(tmp_path)
    processor = CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=SizedCodec(), num_codebooks=3)
    model = LlamaForCausalLM.from_pretrained(tmp_path)
    model.resize_token_embeddings(processor.vocab_size, mean_resizing=False)
    model.save_pretrained(tmp_path)
    return processor


def test_a_vocabulary_that_does_not_fit_the_model_is_never_guessed(trained, tmp_path):
    with pytest.raises(OptionError, match=f"has {trained.vocab_size} tokens"):
        CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=SizedCodec())
    again = CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=SizedCodec(), num_codebooks=3)
    assert again.stamp() == trained.stamp()
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(OptionError, match="holds no tokenizer"):
        CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=SizedCodec())


def test_a_saved_tokenizer_tells_the_codebooks_but_not_the_codec(trained, tmp_path):
    trained.tokenizer.save_pretrained(tmp_path)
    assert CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=SizedCodec()).stamp() == trained.stamp()
    with pytest.raises(OptionError, match="which codec made them"):
        CodecLMProcessor.from_pretrained(tmp_path)
    with pytest.raises(OptionError, match="3 codes a frame"):
        CodecLMProcessor.from_pretrained(tmp_path, audio_tokenizer=tiny_codec("snac"))
