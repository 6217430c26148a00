"""Each family's update under `Trainer`, beside a loss that is written out here and computed one row at a time.

The weights are random and the data is synthetic. Rows are collated for evaluation, so that a row's masks and noise are
the same in any batch.
"""

import functools

import datasets
import torch
import torch.nn.functional as F
import transformers

import polycorpus
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support import codec_lms, dna, runs, speech_recognition
from support.labelled_logits import Gradients

ROWS = 8
TOLERANCE = 1e-4
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def write_models(folder):
    save_tiny_whisper(folder / "whisper", seconds=2)
    speech_recognition.save_tiny_ctc(folder / "ctc", masks=True)
    return folder


def cross_entropy(logits, targets, smoothing, weights=None):
    """(sum, count), from the definition."""
    kept = targets != -100
    log_probabilities = logits[kept].double().log_softmax(-1)
    wanted = (1 - smoothing) * F.one_hot(targets[kept], logits.shape[-1]) + smoothing / logits.shape[-1]
    weights = torch.ones(int(kept.sum())) if weights is None else weights[kept]
    return -((wanted * log_probabilities).sum(-1) * weights).sum(), weights.sum()


def without_labels(batch):
    return {name: value for name, value in batch.items() if name not in ("labels", "soft_masked")}


def next_token(model, batch, smoothing):
    return [cross_entropy(model(**without_labels(batch)).logits[0, :-1], batch["labels"][0, 1:], smoothing)]


def same_position(model, batch, smoothing):
    return [cross_entropy(model(**without_labels(batch)).logits, batch["labels"], smoothing)]


def weighted(shift):
    def terms(model, batch, smoothing):
        logits = model(**without_labels(batch)).logits[0]
        weights = torch.where(batch["soft_masked"][0], 0.25, 1.0)[shift:]
        return [cross_entropy(logits[: len(logits) - shift], batch["labels"][0, shift:], smoothing, weights)]

    return terms


def whisper(model, batch, smoothing):
    labels = batch["labels"]
    heard = F.pad(labels[:, :-1], (1, 0), value=model.config.decoder_start_token_id)
    return [cross_entropy(model(batch["input_features"], decoder_input_ids=heard).logits, labels, smoothing)]


def ctc(model, batch, smoothing):
    scores, labels = model(batch["input_values"]).logits[0].log_softmax(-1), batch["labels"][0]
    loss = F.ctc_loss(scores, labels, [len(scores)], [len(labels)], reduction="sum")
    return [(loss / len(labels), 1)] if model.config.ctc_loss_reduction == "mean" else [(loss, 1 / ROWS)]


def csm(model, batch, smoothing):
    outputs, codes = model(**batch), batch["labels"][0, :, :-1]
    decoded = codes[codes[:, 1] != -100, 1:]
    first = cross_entropy(outputs.logits[0, :-1], codes[1:, 0], smoothing)
    return [first, cross_entropy(outputs.depth_decoder_logits, decoded, smoothing)]


def squared_error(model, batch, smoothing):
    return [((model(**without_labels(batch)).logits - batch["labels"]).square().mean(), 1)]


def several_labels(model, batch, smoothing):
    chance, truth = model(**without_labels(batch)).logits.sigmoid(), batch["labels"]
    return [(-(truth * chance.log() + (1 - truth) * (1 - chance).log()).mean(), 1)]


def flow_matching(model, batch, smoothing):
    """The noise is recovered from what the transformer is given."""
    seen = []
    with model.transformer.register_forward_hook(
        lambda _, __, given, out: seen.extend([given, out[0]]), with_kwargs=True
    ):
        model(**batch)
    (given, velocity), clean = seen, batch["target_latents"].double()
    time = given["timestep"].double()
    noise = (given["hidden_states"] - (1 - time) * clean) / time
    errors = (velocity - (noise - clean)).square().mean(-1)[batch["attention_mask"] != 0]
    return [(errors.sum(), len(errors))]


def _speech(folder, processor):
    where = {"data_dir": str(folder / "speech"), "cache_dir": str(folder / "cache"), "split": "train"}
    return datasets.load_dataset("./builders/speech", processor=processor, **where)


def _recogniser(folder, name, loader, terms, **settings):
    processor = polycorpus.ASRProcessor.from_pretrained(folder / name, **({"language": "en"} if name != "ctc" else {}))
    texts = ["a", "be quick", "see", "do it now", "e", "far off", "go", "hi there"]
    rows = [speech_recognition.talk((text, 0.5 + 0.1 * n), id=str(n)) for n, text in enumerate(texts)]
    return rows, polycorpus.DataCollatorForASR(processor), loader.from_pretrained(folder / name, **settings), terms


def _shared(folder, kind, terms, model=None, **options):
    chosen = runs.setup(kind, folder)
    return chosen.load(), chosen.collator(**options), model or chosen.model(), terms


def _dna(objective, model, terms, label=lambda n: None):
    rows = [{"id": str(n), "seq": dna.soft_masked_bases(20 + 9 * n, seed=n), "label": label(n)} for n in range(ROWS)]
    return rows, polycorpus.DataCollatorForDNA(polycorpus.DNAProcessor(), objective=objective), model, terms


def _head(count):
    return transformers.BertForSequenceClassification(tiny_masked_lm(num_labels=count).config)


def _causal(model_type, **settings):
    config = transformers.AutoConfig.for_model(model_type, vocab_size=7, bos_token_id=0, eos_token_id=0, **settings)
    return transformers.AutoModelForCausalLM.from_config(config)


def _codec_lm(folder):
    processor = codec_lms.toy_processor()
    collator = polycorpus.DataCollatorForCodecLM(processor)
    return _speech(folder, processor), collator, tiny_causal_lm(processor.vocab_size), next_token


def _with_lora(rows, collator, model, terms):
    import peft

    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    return rows, collator, peft.get_peft_model(model, config), terms


def _latents(folder):
    """Of one length, since ACE-Step's transformer takes no mask, and with unequal shares of real frames."""
    rows, collator, model, terms = _shared(folder, "latents", flow_matching)
    whole = collator(_held_out(rows))
    whole["attention_mask"] = (torch.arange(whole["attention_mask"].shape[1]) <= torch.arange(ROWS)[:, None]).long()
    tensors = {name: value for name, value in whole.items() if torch.is_tensor(value)}
    rows = [{name: value[n] for name, value in tensors.items()} for n in range(ROWS)]
    return rows, transformers.default_data_collator, model, terms


_ASR, _CTC = transformers.WhisperForConditionalGeneration, transformers.Wav2Vec2ForCTC
FAMILIES = {
    "whisper": lambda folder: _recogniser(folder, "whisper", _ASR, whisper),
    "whisper with LoRA": lambda folder: _with_lora(*_recogniser(folder, "whisper", _ASR, whisper)),
    "ctc, summed": lambda folder: _recogniser(folder, "ctc", _CTC, ctc, ctc_loss_reduction="sum"),
    "ctc, mean": lambda folder: _recogniser(folder, "ctc", _CTC, ctc, ctc_loss_reduction="mean"),
    "csm": lambda folder: _shared(folder, "speech", csm, amortization_ratio=1),
    "codec lm": _codec_lm,
    "vision": lambda folder: _shared(folder, "vision", next_token),
    "vision with LoRA": lambda folder: _with_lora(*_shared(folder, "vision", next_token)),
    "midi": lambda folder: _shared(folder, "midi", next_token, max_length=4096),
    "masked dna": lambda _: _dna("mlm", tiny_masked_lm(), same_position),
    "diffusion dna": lambda _: _dna("dlm", tiny_masked_lm(), same_position),
    "causal dna": lambda _: _dna("clm", tiny_causal_lm(), next_token),
    "causal dna, gpt2": lambda _: _dna("clm", _causal("gpt2", **SMALL), next_token),
    "weighted masked dna": lambda _: _dna("mlm", polycorpus.WeightedLM(tiny_masked_lm(), 0.25), weighted(0)),
    "weighted causal dna": lambda _: _dna("clm", polycorpus.WeightedLM(tiny_causal_lm(), 0.25), weighted(1)),
    "classes": lambda _: _dna("classification", _head(3), same_position, lambda n: n % 3),
    "several labels": lambda _: _dna("classification", _head(2), several_labels, lambda n: [n % 2, n // 4]),
    "regression": lambda _: _dna("regression", _head(2), squared_error, lambda n: [n / 3, -n]),
    "ace-step": _latents,
}
UNSMOOTHED = ("ctc, summed", "ctc, mean", "several labels", "regression", "ace-step")


def _held_out(rows):
    return [{**rows[n], "split": "validation"} for n in range(ROWS)]


def set_up(family, folder):
    torch.manual_seed(0)
    rows, collator, model, terms = FAMILIES[family](folder)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name in ("dropout", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return _held_out(rows), collator, model, terms


@functools.cache
def reference(family, folder, smoothing):
    """The loss of all the rows together, and its gradient."""
    rows, collator, model, terms = set_up(family, folder)
    by_row = [terms(model.eval(), collator([row]), smoothing) for row in rows]
    loss = sum(sum(each[0] for each in term) / sum(each[1] for each in term) for term in zip(*by_row, strict=True))
    loss.backward()
    return loss.item(), _gradient(model)


def _gradient(model):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in weights])


class _Gradient(Gradients):
    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.seen = _gradient(model)


def errors(family, folder, rows_at_once, steps, smoothing):
    """The relative errors of one update on all the rows, and of an evaluation of them."""
    smoothing = 0.0 if family in UNSMOOTHED else smoothing
    loss, gradient = reference(family, folder, smoothing)
    rows, collator, model, _ = set_up(family, folder)
    sizes = {"per_device_train_batch_size": rows_at_once, "per_device_eval_batch_size": rows_at_once}
    args = runs.arguments(
        folder / "run",
        max_steps=1,
        gradient_accumulation_steps=steps,
        label_smoothing_factor=smoothing,
        max_grad_norm=0,
        logging_strategy="steps",
        logging_steps=1,
        use_cpu=True,
        **sizes,
    )
    trainer = transformers.Trainer(model, args, collator, rows, callbacks=[watched := _Gradient()])
    evaluated = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    found = {
        "loss": abs(trainer.state.log_history[0]["loss"] / loss - 1),  # the mean over the ranks
        "gradient": float((watched.seen - gradient).norm() / gradient.norm()),
    }
    if family != "ctc, summed":  # that of a batch grows with its size
        unsmoothed = isinstance(model, polycorpus.WeightedLM)
        found["evaluation"] = abs(evaluated / (reference(family, folder, 0.0)[0] if unsmoothed else loss) - 1)
    return found
