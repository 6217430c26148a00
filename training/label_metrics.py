"""How well scores predict labels. What is undefined is NaN: a model that has diverged should not end the run here."""

import warnings
from collections.abc import Iterable

import numpy as np
from scipy.special import log_softmax
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, matthews_corrcoef, roc_auc_score
from transformers import EvalPrediction


def auprc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(average_precision_score(labels, scores)) if _can_score(labels, scores) else np.nan


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(roc_auc_score(labels, scores)) if _can_score(labels, scores) else np.nan


def mcc(labels: np.ndarray, chosen: np.ndarray) -> float:
    return float(matthews_corrcoef(labels, chosen)) if _can_score(labels, chosen) else np.nan


def pearson(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(pearsonr(labels, scores)[0]) if _can_score(labels, scores) and _varies(scores) else np.nan


def spearman(labels: np.ndarray, scores: np.ndarray) -> float:
    return float(spearmanr(labels, scores)[0]) if _can_score(labels, scores) and _varies(scores) else np.nan


def _can_score(labels: np.ndarray, scores: np.ndarray) -> bool:
    return bool(np.isfinite(scores).all()) and _varies(labels)


def _varies(values: np.ndarray) -> bool:
    return bool(values.min() != values.max())


def ranking(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Return AUPRC and AUROC, for labels of 0 and 1."""
    return {"auprc": auprc(labels, scores), "auroc": auroc(labels, scores)}


def correlations(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Return Pearson's and Spearman's correlation."""
    return {"pearson": pearson(labels, scores), "spearman": spearman(labels, scores)}


def classification_metrics(prediction: EvalPrediction) -> dict[str, float]:
    """Return accuracy, MCC, AUROC and AUPRC. Each is a mean over several labels, and the areas also over classes."""
    labels, logits = _arrays(prediction)
    if labels.ndim == 2:
        pairs = zip(labels.T >= 0.5, logits.T, strict=True)
        return _mean(_agreement(truth, scores > 0) | ranking(truth, scores) for truth, scores in pairs)
    scores = log_softmax(logits, 1)
    classes = range(logits.shape[1]) if logits.shape[1] > 2 else [1]
    return _agreement(labels, logits.argmax(1)) | _mean(ranking(labels == each, scores[:, each]) for each in classes)


def regression_metrics(prediction: EvalPrediction) -> dict[str, float]:
    """Return Pearson's and Spearman's correlation over the rows, each as a mean over the targets."""
    labels, scores = (each.reshape(len(each), -1).T for each in _arrays(prediction))
    return _mean(map(correlations, labels, scores))


def _arrays(prediction: EvalPrediction) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the logits."""
    outputs = prediction.predictions
    logits = outputs[0] if isinstance(outputs, tuple) else outputs
    return np.asarray(prediction.label_ids), np.asarray(logits, float)


def _agreement(labels: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    mcc = matthews_corrcoef(labels, chosen) if labels.min() < labels.max() else np.nan
    return {"accuracy": float(np.mean(labels == chosen)), "mcc": float(mcc)}


def _mean(metrics: Iterable[dict[str, float]]) -> dict[str, float]:
    """Average each metric over the labels for which it is defined: a rare label may be absent from a split."""
    by_label = list(metrics)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where it is defined for none
        return {name: float(np.nanmean([values[name] for values in by_label])) for name in by_label[0]}
