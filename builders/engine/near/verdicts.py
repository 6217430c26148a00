"""Each record's final split, and what it loses, decided once all the records have been seen."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.near.duplicates import Losses, leading_draws
from polycorpus.builders.engine.near.leaks import NEAR
from polycorpus.builders.engine.near.sketch_table import SketchTable
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.options import Options
from polycorpus.errors import OptionError
from polycorpus.reports import Skip

_ONE_GROUP = (
    "All the rows belong to one group (one recording, picture, tune or stretch of genome), which cannot be on both "
    "sides of a split. Add data, give the splits in data_files, or set validation_fraction=0."
)
_FEW_ROWS = 50  # with fewer, one family of copies may well be most of train


@dataclass
class Verdicts:
    """Records are known by their numbers in the `SketchTable`."""

    splits: np.ndarray  # the number of each record's split
    lost_records: dict[int, list[Skip]]  # those that are left out whole
    lost_rows: dict[int, list[Skip]]  # those that lose some rows; a skip's source is a row's id


def settle(job: Job, sketches: SketchTable, *, fills_sides: bool) -> Verdicts:
    """Move the groups that are copies of others, and leave out the copies that are still on two sides.

    With `fills_sides`, one group also moves where the draws would leave train or validation empty.
    """
    options, deduplicator = job.plan.options, job.deduplicator
    verdicts = Verdicts(sketches.records["split"].copy(), {}, {})
    if options.validation_fraction:
        _choose_sides(job, sketches, verdicts.splits, fills_sides)
    if deduplicator is None or not len(sketches.record):
        return verdicts
    losses = Losses(sketches, deduplicator, verdicts.splits)
    if options.check_leaks is not False:
        losses.leave_out_leaks(job.plan.tiers, near_everywhere=bool(options.near_mode))
    if options.near_mode == "drop":
        losses.leave_out_copies()
    _add_skips(verdicts, losses)
    if options.compares_near and not options.near_mode:
        _check_train_is_left(options, sketches, verdicts, losses)
    if options.validation_fraction and not options.group_by:
        _review_draw(deduplicator, sketches, verdicts)
    return verdicts


def _choose_sides(job: Job, sketches: SketchTable, splits: np.ndarray, fills_sides: bool) -> None:
    """Set the split of each record that a draw placed, by the draw of its group's leader."""
    records, fraction = sketches.records, job.plan.options.validation_fraction
    train, validation = map(sketches.split_names.index, ("train", "validation"))
    is_drawn, has_rows = ~np.isnan(records["draw"]), records["rows"] > 0
    groups, group_of = np.unique(records["draw"][is_drawn], return_inverse=True)
    leaders = {} if job.deduplicator is None else leading_draws(sketches, job.deduplicator)
    groups[np.searchsorted(groups, list(leaders))] = list(leaders.values())
    draws = groups[group_of]
    is_held = draws < fraction
    filled = draws[has_rows[is_drawn]]
    if fills_sides and len(filled):
        has_other_train = bool((has_rows & ~is_drawn & (splits == train)).any())
        if filled.min() == filled.max() and not has_other_train:
            raise OptionError(_ONE_GROUP + (_all_the_same(job.plan.options) if leaders else ""))
        is_held |= draws == filled.min()
        if not has_other_train:
            is_held &= draws != filled.max()
    splits[is_drawn] = np.where(is_held, validation, train)


def _all_the_same(options: Options) -> str:
    if options.compares_near:
        return " To divide rows that are nearly the same, such as variants of one sequence, pass near_duplicates=False."
    return " To divide rows that have the same content, pass check_leaks=False."


def _check_train_is_left(options: Options, sketches: SketchTable, verdicts: Verdicts, losses: Losses) -> None:
    """Stop where near-duplicates, which the user has not asked about, take most of train with them."""
    train = sketches.split_names.index("train")
    were_trained = sketches.records["split"][sketches.record] == train
    near_units = [unit for unit, (reason, _) in losses.by_unit.items() if reason == NEAR]
    are_trained = (verdicts.splits[sketches.record] == train) & ~np.isin(losses.unit, near_units)
    before, after = int(were_trained.sum()), int(are_trained.sum())
    if before >= _FEW_ROWS and 2 * after < before:
        raise OptionError(
            f"Most of the corpus is nearly the same as what validation_fraction holds out: train would keep {after} "
            f'of its {before} rows. To accept that, pass near_duplicates="group".{_all_the_same(options)}'
        )


def _add_skips(verdicts: Verdicts, losses: Losses) -> None:
    sketches, units = losses.sketches, np.array(sorted(losses.by_unit), np.int64)
    records = sketches.record[units]
    if losses.deduplicator.by_row:
        sources, places = sketches.names.take(units).to_pylist(), [""] * len(units)
    else:
        sources, places = sketches.sources.take(records).to_pylist(), sketches.places.take(records).to_pylist()
    skips: dict[int, list[Skip]] = defaultdict(list)
    for unit, record, source, place in zip(units.tolist(), records.tolist(), sources, places, strict=True):
        reason, detail = losses.by_unit[unit]
        if place not in ("", source):
            detail += f" (in {place})"
        if sketches.records["rows"][record]:
            skips[record].append(Skip(source, reason, detail, fault=False))
    for record, own in skips.items():
        keeps_some = losses.deduplicator.by_row and len(own) < sketches.records["sketches"][record]
        (verdicts.lost_rows if keeps_some else verdicts.lost_records)[record] = own


def _review_draw(deduplicator: Deduplicator, sketches: SketchTable, verdicts: Verdicts) -> None:
    if deduplicator.review_draw is None:
        return
    is_kept = sketches.records["rows"] > 0
    is_kept[list(verdicts.lost_records)] = False
    sides = (verdicts.splits == sketches.split_names.index(side) for side in ("train", "validation"))
    train, validation = (sketches.sources.filter(is_kept & is_side).to_pylist() for is_side in sides)
    deduplicator.review_draw(train, validation)
