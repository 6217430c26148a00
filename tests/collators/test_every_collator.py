"""What the manual promises of every collator, checked on all seven. The data is synthetic and the weights random."""

import pickle
import warnings

import datasets
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer

import polycorpus
from polycorpus import CorpusError, as_eval
from polycorpus.registry import KINDS
from polycorpus.scripts.demos.vision import tiny_llava_processor
from support import dna, midi, runs
from support.collators import ByKind
from support.music import assert_same_batch

pytestmark = pytest.mark.filterwarnings("ignore")

CURE = "remove_unused_columns=False"
DRAWS_NOTHING = ("vision", "variants")
# For collators of token sequences: the options of a causal run that draws nothing.
CAUSAL = {
    "speech": {"amortization_ratio": 1},
    "vision": {},
    "midi": {"max_length": None, "transpose": 0},
    "dna": {"objective": "clm", "reverse_complement": False},
    "variants": {},
}
AUGMENTATION = {"midi": {"transpose": 6, "velocity_shift": 30}, "dna": {"reverse_complement": True}}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return runs.write_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture(scope="module")
def setups(corpora):
    return {kind: runs.setup(kind, corpora) for kind in KINDS}


@pytest.fixture(scope="module")
def processed(setups):
    return {kind: chosen.load() for kind, chosen in setups.items()}


@pytest.fixture(scope="module")
def plain(setups):
    return {kind: chosen.load(processor=None) for kind, chosen in setups.items()}


def seeded(collator, rows, seed=0):
    torch.manual_seed(seed)
    return collator(list(rows))


def differ(one, other):
    tensors = [name for name in one if torch.is_tensor(one[name])]
    return not all(torch.equal(one[name], other[name]) for name in tensors)


def lengths_of(batch):
    mask = batch["attention_mask"]
    return mask.reshape(*mask.shape[:2], -1).any(dim=2).sum(dim=1).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_the_stock_trainer_trains_and_evaluates_alike_twice(kind, setups, processed, training_arguments):
    rows, chosen = processed[kind], setups[kind]
    trainer = Trainer(chosen.model(), training_arguments(max_steps=1), chosen.collator(), rows, as_eval(rows))
    assert 0 < trainer.train().training_loss < torch.inf
    assert trainer.evaluate()["eval_loss"] == trainer.evaluate()["eval_loss"]


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_loaders_worker_takes_processed_and_plain_rows(context, setups, processed, plain):
    collators = {kind: chosen.collator() for kind, chosen in setups.items()}
    jobs = [(kind, list(as_eval(rows[kind]))) for kind in KINDS for rows in (processed, plain)]
    loader = DataLoader(jobs, None, collate_fn=ByKind(collators), num_workers=1, multiprocessing_context=context)
    for (kind, rows), batch in zip(jobs, loader, strict=True):
        assert_same_batch(batch, collators[kind](rows))


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("kind", KINDS)
def test_rows_from_anywhere_give_one_batch(kind, split, setups, processed, plain, tmp_path):
    marked = as_eval if split == "validation" else lambda rows: rows

    def through_parquet(rows, name):
        rows.to_parquet(tmp_path / name)
        return datasets.Dataset.from_parquet(str(tmp_path / name), cache_dir=str(tmp_path))

    rows, collator = processed[kind], setups[kind].collator()
    forms = [
        plain[kind],
        list(plain[kind]),
        rows.with_format(None),
        rows.with_format("torch"),
        setups[kind].load(streaming=True),
        through_parquet(rows, "processed.parquet"),
        through_parquet(plain[kind], "plain.parquet"),
    ]
    expected = seeded(collator, marked(rows))
    for form in forms:
        assert_same_batch(seeded(collator, marked(form)), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_come_as_arrays_and_stay_as_they_were(kind, setups, processed):
    collator, rows = setups[kind].collator(), list(processed[kind])
    cells = [rows[0][name] for name in collator.processed_columns]
    assert not any(isinstance(cell["data"] if kind == "latents" else cell, list) for cell in cells)
    for form in (rows, list(processed[kind].with_format(None))):
        before = pickle.dumps(form)
        collator(form)
        assert pickle.dumps(form) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickled_collator_gives_the_same_batches(kind, corpora, processed, plain):
    collator = runs.setup(kind, corpora).collator()
    seeded(collator, processed[kind])
    pickled = pickle.dumps(collator)
    for rows in (processed[kind], plain[kind]):
        assert_same_batch(seeded(pickle.loads(pickled), rows), seeded(collator, rows))


@pytest.mark.parametrize("form", ["processed", "plain"])
@pytest.mark.parametrize("kind", KINDS)
def test_columns_that_trainer_strips_raise_or_warn_once(kind, form, setups, request, training_arguments):
    rows, chosen = request.getfixturevalue(form)[kind], setups[kind]
    arguments = training_arguments(max_steps=2, per_device_train_batch_size=runs.ROWS)
    arguments.remove_unused_columns = True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            Trainer(chosen.model(), arguments, chosen.collator(), rows).train()
        except (CorpusError, ValueError) as error:  # `Trainer` itself refuses rows that keep no column
            said = [error]
        else:
            said = [each.message for each in caught]
    assert sum(CURE in str(message) for message in said) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_no_missing_column_changes_the_tensors_in_silence(kind, setups, processed):
    rows = processed[kind]
    expected = seeded(setups[kind].collator(), rows)
    for name in rows.column_names:
        try:
            batch = seeded(setups[kind].collator(), rows.remove_columns(name))
        except CorpusError as error:
            assert CURE in str(error), name
        else:
            assert not differ(batch, expected), name


def test_a_songs_padding_never_passes_for_audio(setups):
    processor = polycorpus.MusicProcessor(sample_rate=8000, min_duration=1)
    rows = setups["music"].load(processor=processor).remove_columns("num_samples")
    with pytest.raises(CorpusError, match=f"has lost num_samples.*{CURE}"):
        polycorpus.DataCollatorForMusic(processor)(list(rows))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_without_an_id_warn_once(kind, setups, processed):
    collator, rows = setups[kind].collator(), list(processed[kind].remove_columns("id"))
    with pytest.warns(UserWarning) as caught:
        collator(rows)
        collator(rows)
    assert sum(CURE in str(each.message) for each in caught) == 1


def with_pad_as_eos(kind, setups):
    """A collator whose padding has the id of the end token. In speech, padding and the end frame are both zeros."""
    if kind == "speech":
        return setups[kind].collator(**CAUSAL[kind]), 0
    if kind == "vision":
        stock = tiny_llava_processor()
        stock.tokenizer.pad_token = stock.tokenizer.eos_token
        processor, end = polycorpus.VisionChatProcessor.wrap(stock, append_eos=True), stock.tokenizer.eos_token_id
    elif kind == "midi":
        tokenizer = midi.PitchTokenizer()
        tokenizer.pad_id = end = tokenizer.eos_id
        processor = polycorpus.MidiProcessor(tokenizer)
    else:
        processor = polycorpus.DNAProcessor(dna.single_base_tokenizer())
        end = processor.eos_token_id
    options = {**CAUSAL[kind], **({"objective": "clm"} if kind == "variants" else {})}
    return type(setups[kind].collator())(processor, **options), end


@pytest.mark.parametrize("kind", CAUSAL)
def test_masks_go_by_position_where_pad_equals_eos(kind, setups, plain):
    collator, end = with_pad_as_eos(kind, setups)
    collator.pad_to_multiple_of = 1000
    rows = [{"seq": row["seq"]} for row in plain[kind]] if kind == "dna" else list(plain[kind])  # a window has no end
    batch = collator(rows)
    ids, mask, labels = (batch[name] for name in ("input_ids", "attention_mask", "labels"))
    if kind == "speech":
        ids, mask, labels = ids[..., 0], mask.any(dim=2), labels[..., 0]
    padding = mask == 0
    assert padding.any(dim=1).all() and (ids[padding] == end).all() and (labels[padding] == -100).all()
    assert (labels == end).any(dim=1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_randomness_is_fresh_and_follows_torchs_seed(kind, setups, processed):
    collator, rows = setups[kind].collator(), list(processed[kind])
    first, second = seeded(collator, rows), collator(rows)
    assert differ(first, second) == (kind not in DRAWS_NOTHING)
    assert_same_batch(seeded(collator, rows), first)


@pytest.mark.parametrize("split", ["validation", "valid", "val", "dev", "test"])
@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_rows_get_the_same_batch_every_time(kind, split, setups, processed):
    collator, rows = setups[kind].collator(), [{**row, "split": split} for row in processed[kind]]
    assert_same_batch(seeded(collator, rows, 1), seeded(setups[kind].collator(), as_eval(processed[kind]), 2))


@pytest.mark.parametrize("kind", KINDS)
def test_an_evaluation_row_does_not_depend_on_its_neighbours(kind, setups, processed):
    collator, rows = setups[kind].collator(), list(processed[kind])
    (row,) = as_eval([max(rows, key=lambda row: row["length"])])
    alone, among = seeded(collator, [row], 1), seeded(collator, [*rows, row], 2)
    name = next(name for name in ("labels", "audio", "target_latents") if name in alone)
    assert torch.equal(among[name][-len(alone[name]) :], alone[name])


@pytest.mark.parametrize("kind", AUGMENTATION)
def test_evaluation_rows_get_no_augmentation(kind, setups, processed):
    rows, make = processed[kind], setups[kind].collator
    expected, augmenting = make(**CAUSAL[kind])(list(rows)), make(**CAUSAL[kind] | AUGMENTATION[kind])
    assert differ(seeded(augmenting, rows), expected)
    assert_same_batch(seeded(augmenting, as_eval(rows)), expected)


@pytest.mark.parametrize("kind", CAUSAL)
def test_lengths_and_padding(kind, setups, processed):
    def batch(**options):
        return setups[kind].collator(**CAUSAL[kind] | options)(as_eval(list(processed[kind])))  # so no crop is drawn

    lengths = lengths_of(batch())
    longest = max(lengths)
    assert batch()["input_ids"].shape[1] == longest
    assert batch(pad_to_multiple_of=7)["input_ids"].shape[1] == longest + -longest % 7
    wide = batch(max_length=longest + 5, padding="max_length")
    assert wide["input_ids"].shape[1] == longest + 5 and lengths_of(wide) == lengths
    limit = longest - 4  # at which a MIDI crop, which holds only whole notes, ends too
    assert batch(max_length=limit)["input_ids"].shape[1] == limit


@pytest.mark.parametrize("multiple", [None, 64])
@pytest.mark.parametrize("kind", CAUSAL)
def test_a_padding_free_batch_has_the_padded_loss(kind, multiple, setups, processed):
    rows, chosen = list(processed[kind]), setups[kind]
    padded = chosen.collator(**CAUSAL[kind])(rows)
    packed = chosen.collator(**CAUSAL[kind], padding_free=True, pad_to_multiple_of=multiple)(rows)
    lengths = lengths_of(padded)
    lengths.append(-sum(lengths) % (multiple or 1))
    assert packed["position_ids"].tolist() == [[position for length in lengths for position in range(length)]]
    assert "attention_mask" not in packed and packed["use_cache"] is False
    assert (packed["labels"][packed["position_ids"] == 0] == -100).all()
    model = (runs.tiny_causal_lm() if kind == "dna" else chosen.model()).eval()
    with torch.no_grad():
        torch.testing.assert_close(model(**packed).loss, model(**padded).loss)
