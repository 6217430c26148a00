"""The stock `Trainer` optimises each family's reference loss, and stops where a model computes another."""

import pytest
import torch
import transformers
from transformers import Trainer
from transformers.modeling_outputs import CausalLMOutput, SequenceClassifierOutput

from polycorpus import CorpusError, DataCollatorForDNA, DataCollatorForVariants, DNAProcessor, WeightedLM
from polycorpus.scripts.demos.dna import tiny_causal_lm, tiny_masked_lm
from support import dna, losses, runs

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = [{"id": str(n), "seq": dna.soft_masked_bases(40, seed=n), "label": n % 2} for n in range(4)]
RAGGED = [row | {"seq": row["seq"][: 20 + 5 * n]} for n, row in enumerate(ROWS)]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return losses.write_models(runs.write_corpora(tmp_path_factory.mktemp("corpora")))


def collator(objective, **options):
    return DataCollatorForDNA(DNAProcessor(), objective=objective, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("rows_at_once", "steps", "smoothing"), [(8, 1, 0.0), (2, 4, 0.0), (3, 3, 0.1)])
@pytest.mark.parametrize("family", losses.FAMILIES)
def test_an_update_and_an_evaluation_have_the_reference_loss(corpora, family, rows_at_once, steps, smoothing):
    errors = losses.errors(family, corpora, rows_at_once, steps, smoothing)
    assert max(errors.values()) < losses.TOLERANCE, errors


@pytest.mark.parametrize("family", losses.UNSMOOTHED)
def test_label_smoothing_is_refused_where_it_has_no_meaning(corpora, training_arguments, family):
    rows, collate, model, _ = losses.set_up(family, corpora)
    with pytest.raises(CorpusError, match="label_smoothing_factor to 0"):
        Trainer(model, training_arguments(label_smoothing_factor=0.1), collate, rows).train()


def test_the_router_loss_of_experts_counts_once_under_accumulation(training_arguments):
    def first_loss(**sizes):
        torch.manual_seed(0)
        settings = {"output_router_logits": True, "router_aux_loss_coef": 1.0, "num_key_value_heads": 2}
        model = losses._causal("mixtral", intermediate_size=16, **losses.SMALL, **settings)
        args = training_arguments(max_steps=1, **sizes)
        return Trainer(model, args, collator("clm", reverse_complement=False), ROWS).train().training_loss

    accumulated = first_loss(per_device_train_batch_size=1, gradient_accumulation_steps=4)
    assert accumulated == pytest.approx(first_loss(per_device_train_batch_size=4), rel=0.01)


def test_a_batch_without_labels_adds_nothing(training_arguments):
    rows = [ROWS[0], {"id": "gap", "seq": "N" * 40}]
    args = training_arguments(max_steps=1, per_device_train_batch_size=1, gradient_accumulation_steps=2)
    collate = collator("mlm", mlm_probability=0.5)
    rows = [row | {"split": "validation"} for row in rows]
    expected = tiny_masked_lm()(**collate(rows[:1])).loss.item()
    trainer = Trainer(model := tiny_masked_lm(), args, collate, rows)
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(expected)
    assert trainer.train().training_loss == pytest.approx(expected)
    assert all(weight.isfinite().all() for weight in model.parameters())


class Summed(transformers.BertForMaskedLM):
    def forward(self, labels=None, **inputs):
        outputs = super().forward(labels=labels, **inputs)
        outputs.loss = outputs.loss * (labels != -100).sum()
        return outputs


@pytest.mark.parametrize(
    ("model", "objective"),
    [(tiny_causal_lm, "mlm"), (tiny_masked_lm, "clm"), (lambda: Summed(tiny_masked_lm().config), "mlm")],
)
def test_another_loss_stops_the_run_before_any_weight_changes(training_arguments, model, objective):
    model = model()
    before = [weight.detach().clone() for weight in model.parameters()]
    with pytest.raises(CorpusError, match="stopped before its first update.*has_custom_loss"):
        Trainer(model, training_arguments(), collator(objective), ROWS).train()
    assert all(map(torch.equal, before, model.parameters()))


def test_a_loss_that_is_meant_to_differ_trains(training_arguments):
    model = Summed(tiny_masked_lm().config)
    model.has_custom_loss = True
    assert Trainer(model, training_arguments(max_steps=1), collator("mlm"), ROWS).train().training_loss > 10


def test_a_trainer_that_scales_the_loss_wrongly_is_stopped(training_arguments, monkeypatch):
    stock = Trainer.training_step
    monkeypatch.setattr(Trainer, "training_step", lambda *given: 2 * stock(*given))
    with pytest.raises(CorpusError, match="stopped before its first update"):
        Trainer(tiny_causal_lm(), training_arguments(), collator("clm"), ROWS).train()


def test_weights_that_the_model_would_pass_over_are_refused(training_arguments):
    with pytest.raises(CorpusError, match="does not read.*WeightedLM"):
        Trainer(tiny_masked_lm(), training_arguments(), collator("mlm", soft_masked_weight=0.1), ROWS).train()


class BigramForCausalLM(torch.nn.Module):
    """Like HyenaDNA, it takes no attention mask."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(7, 7)

    def forward(self, input_ids, labels=None):
        logits = self.table(input_ids)
        loss = None if labels is None else torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:])
        return CausalLMOutput(loss=loss, logits=logits)


class MeanForSequenceClassification(BigramForCausalLM):
    """Like GPN's classifier, it takes the mean over all positions."""

    def forward(self, input_ids, labels=None):
        logits = self.table(input_ids).mean(1)
        loss = None if labels is None else torch.nn.functional.cross_entropy(logits, labels)
        return SequenceClassifierOutput(loss=loss, logits=logits)


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: WeightedLM(model, 1.0)])
def test_a_causal_model_without_an_attention_mask_takes_padded_rows(training_arguments, wrap):
    collate = collator("clm", reverse_complement=False)
    sums = [
        losses.next_token(lambda input_ids, **_: BigramForCausalLM()(input_ids), collate([row]), 0) for row in RAGGED
    ]
    expected = sum(each[0][0] for each in sums).item() / sum(each[0][1] for each in sums).item()
    trainer = Trainer(wrap(BigramForCausalLM()), training_arguments(max_steps=1), collate, RAGGED)
    assert trainer.evaluate(RAGGED)["eval_loss"] == pytest.approx(expected, rel=1e-5)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


def test_a_model_that_would_hear_the_padding_takes_only_rows_of_one_length(training_arguments):
    def train(rows):
        args = training_arguments(max_steps=1)
        return Trainer(MeanForSequenceClassification(), args, collator("classification"), rows).train()

    assert train(ROWS).global_step == 1
    with pytest.raises(CorpusError, match="takes no attention_mask, and padding changes"):
        train(RAGGED)


def test_an_input_that_matters_is_not_left_out(training_arguments):
    rows = list(dna.variant_rows())
    with pytest.raises(CorpusError, match="`(ref|alt)_ids`, which the forward method of Bigram"):
        collate = DataCollatorForVariants(DNAProcessor(), objective="mlm")
        Trainer(BigramForCausalLM(), training_arguments(max_steps=1), collate, rows).train()
