"""Predicting from DNA, and what holds for every family. The weights are random, and so are the sequences."""

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset
from transformers import BertConfig, BertForSequenceClassification, Trainer

import polycorpus
from polycorpus import CorpusError, CorpusWarning, DataCollatorForDNA, DataCollatorForVariants, DNAProcessor
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.recipes.prediction.generation import RowSampler
from polycorpus.recipes.prediction.loop import iter_predictions
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support.dna import random_bases, variant_rows

PROCESSOR = DNAProcessor()
SEQUENCES = [random_bases(10 + seed * 7 % 23, seed) for seed in range(20)]


def classifier(cls=BertForSequenceClassification, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    return cls(BertConfig(vocab_size=7, initializer_range=0.5, **sizes, **settings))


@torch.no_grad()
def logits_alone(model, sequences=SEQUENCES):
    ids = (PROCESSOR(sequence, return_tensors="pt")["input_ids"] for sequence in sequences)
    return torch.cat([model.eval()(input_ids=each).logits for each in ids])


def shares(found):
    return [list(row.values()) for row in found["probabilities"]]


def test_classes_come_by_name_in_the_rows_order_and_the_model_is_left_in_training():
    model = classifier(id2label={0: "silent", 1: "enhancer", 2: "promoter"})
    rows = Dataset.from_dict({"sequence": SEQUENCES, "tissue": ["a", "b"] * 10, "prediction": range(20)})
    rows = rows.cast_column("tissue", ClassLabel(names=["a", "b"]))
    state = torch.get_rng_state()
    found = polycorpus.predict(model.train(), PROCESSOR, rows, batch_size=1, keep_columns=["tissue", "prediction"])
    assert model.training and torch.equal(state, torch.get_rng_state())
    expected = logits_alone(model)
    assert found.column_names == ["id", "prediction", "probabilities", "tissue", "source_prediction"]
    assert found["id"] == list(map(str, range(20))) and found.features["tissue"] == rows.features["tissue"]
    assert found["prediction"] == [model.config.id2label[number] for number in expected.argmax(1).tolist()]
    processed = polycorpus.process(rows, PROCESSOR)
    for same in (rows, rows.with_format("pandas"), SEQUENCES, processed, polycorpus.pack(processed, 1000)):
        np.testing.assert_allclose(shares(polycorpus.predict(model, PROCESSOR, same)), expected.softmax(1), atol=1e-5)


@pytest.mark.parametrize("problem, labels", [("regression", 1), ("regression", 3), ("multi_label_classification", 3)])
def test_regression_and_several_labels(problem, labels):
    model = classifier(problem_type=problem, num_labels=labels)
    found, expected = polycorpus.predict(model, PROCESSOR, SEQUENCES), logits_alone(model)
    if problem == "regression":
        np.testing.assert_allclose(list(found["prediction"]), expected.squeeze(1), atol=1e-5)
    else:
        np.testing.assert_allclose(shares(found), expected.sigmoid(), atol=1e-5)
        assert found["prediction"] == [[f"LABEL_{n}" for n in range(3) if row[n] > 0] for row in expected]


class DeafForSequenceClassification(BertForSequenceClassification):
    """Takes a mask and ignores it, as convolutional models do."""

    def forward(self, input_ids, **ignored):
        return super().forward(input_ids)


def test_a_model_that_sees_padding_gets_none():
    model = classifier(DeafForSequenceClassification)
    found = polycorpus.predict(model, PROCESSOR, SEQUENCES)
    np.testing.assert_allclose(shares(found), logits_alone(model).softmax(1), atol=1e-5)


def test_a_row_beyond_the_models_positions_is_reported_or_cut():
    model, rows = classifier(max_position_embeddings=16), ["ACGT", "AC" * 9, "GGT"]
    with pytest.warns(CorpusWarning, match="row 1: row too long for the model"):
        assert [each is None for each in polycorpus.predict(model, PROCESSOR, rows)["prediction"]] == [0, 1, 0]
    with pytest.warns(CorpusWarning, match="lose their end"):
        cut = polycorpus.predict(model, PROCESSOR, rows, max_length=16)
    np.testing.assert_allclose(shares(cut)[1], logits_alone(model, ["AC" * 8]).softmax(1)[0], atol=1e-5)


@pytest.mark.parametrize("make", [tiny_masked_lm, tiny_causal_lm])
def test_variants_and_embeddings(make):
    model, rows = make().eval(), variant_rows()
    expected = polycorpus.score_variants(model, rows, DataCollatorForVariants(PROCESSOR, both_strands=True))
    found = polycorpus.predict(model, PROCESSOR, rows, both_strands=True, batch_size=4)
    np.testing.assert_allclose(list(found["prediction"]), expected, atol=1e-5)
    with torch.no_grad():
        states = [model.base_model(PROCESSOR(each, return_tensors="pt")["input_ids"])[0][0] for each in SEQUENCES]
    vectors = polycorpus.predict(model, PROCESSOR, SEQUENCES, embeddings=True)["prediction"]
    np.testing.assert_allclose(list(vectors), [each.mean(0).tolist() for each in states], atol=1e-5)


def test_what_is_drawn_for_a_row_depends_on_its_id_and_the_seed_alone():
    model = tiny_causal_lm(vocab_size=12)
    rows = [{"id": name, "seq": "acGT"} for name in "abcd"]

    def drawn(rows, **settings):
        return list(polycorpus.predict(model, PROCESSOR, rows, max_new_tokens=12, **settings)["prediction"])

    found = drawn(rows)
    assert len(set(found)) == 4 and all(each[:4] == "acGT" and set(each[4:]) <= set("ACGT") for each in found)
    assert {len(each) for each in found} == {16}
    assert drawn(rows[::-1], batch_size=3) == found[::-1] != drawn(rows[::-1], seed=1)
    assert len(set(drawn(rows, temperature=0))) == 1


def test_the_sampler_draws_from_the_warped_distribution():
    scores = torch.tensor([0.4, 0.3, 0.2, 0.1]).log().expand(4000, -1)
    drawn = RowSampler({"temperature": 0.5, "top_k": 3}, range(4000))(None, scores).argmax(1)
    np.testing.assert_allclose(drawn.bincount(minlength=4) / 4000, [16 / 29, 9 / 29, 4 / 29, 0], atol=0.02)


def test_a_stream_is_read_only_a_little_ahead():
    read = []
    rows = (read.append(number) or "ACGT" for number in range(10**6))
    predictions = iter_predictions(make_predictor(classifier(), PROCESSOR), rows, batch_size=2, start=5)
    assert next(predictions).position == 5 and len(read) < 50


def test_no_rows_give_an_empty_dataset():
    assert polycorpus.predict(classifier(), PROCESSOR, []).column_names == ["id", "prediction", "probabilities"]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model": "my/model"}, "polycorpus.load_model"),
        ({"model": tiny_masked_lm}, "embeddings=True"),
        ({"processor": PROCESSOR.tokenizer}, "takes a polycorpus processor"),
        ({"rows": {"train": []}}, "one split"),
        ({"keep_columns": "tisue"}, "the rows have only: seq"),
        ({"max_lenght": 3}, "Did you mean max_length"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"model": tiny_causal_lm, "num_return_sequences": 2}, "one sequence for each row"),
    ],
)
def test_refusals(changes, message):
    arguments = {"model": classifier, "processor": PROCESSOR, "rows": [{"seq": "ACGT"}]} | changes
    if callable(arguments["model"]):
        arguments["model"] = arguments["model"]()
    with pytest.raises(CorpusError, match=message):
        polycorpus.predict(**arguments)


def test_trainer_predicts_rows_without_labels_but_does_not_train_on_them(training_arguments):
    model, rows = classifier(), polycorpus.process([{"seq": each} for each in SEQUENCES], PROCESSOR)
    collator = DataCollatorForDNA(PROCESSOR, "classification")
    found = Trainer(model, training_arguments(), collator).predict(rows)
    np.testing.assert_allclose(found.predictions, logits_alone(model), atol=1e-5)
    with pytest.raises(CorpusError, match="has no `label`"):
        collator(rows)
