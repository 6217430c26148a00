"""How well scores predict labels. What is undefined is NaN: a model that has diverged should not end the run here."""

import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, matthews_corrcoef, roc_auc_score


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
