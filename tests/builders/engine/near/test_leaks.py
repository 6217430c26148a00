"""No content lies on both sides of a split by default, in any kind. The data is synthetic."""

import av
import numpy as np
import pytest
import soundfile
import torch
from Bio.Seq import reverse_complement
from datasets import Dataset, DatasetDict, IterableDatasetDict
from symusic import Score

from polycorpus import CorpusError, MidiProcessor, mix, process, report
from polycorpus.builders.engine.near import apply
from polycorpus.builders.midi.versions import piece_names
from polycorpus.recipes.paths import unexpanded
from support import dna, midi, music, speech, vision
from support.command_line import run_json
from support.near_duplicates import photo, tune_copy
from support.opens import counting_opens
from support.quiz import texts, write_table

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")
SAME = "also held out"
GENOME = dna.random_bases(4000, 99)


def write_item(kind, folder, name, seed, is_copy):
    """Write one item. A copy has the same content in another file, under another text."""
    path, text = folder / name, "yes" if is_copy else "no"
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind in ("speech", "music"):
        soundfile.write(f"{path}.{'flac' if is_copy else 'wav'}", (speech.noise(seed, 0.5) * 2**15).astype("i2"), 8000)
        path.with_suffix(".txt" if kind == "speech" else ".caption.txt").write_text(text)
    elif kind == "vision":
        vision.picture(seed).save(f"{path}.{'bmp' if is_copy else 'png'}")
        path.with_suffix(".txt").write_text(text)
    elif kind == "midi":
        path.with_suffix(".mid").write_bytes(Score.from_midi(midi.song(seed)).resample(96 << is_copy).dumps_midi())
    elif kind == "dna":
        bases = dna.random_bases(512, seed)
        dna.write_fasta(path.with_suffix(".fa"), {path.name: reverse_complement(bases) if is_copy else bases})
    elif kind == "latents":
        torch.save(music.latent_sample(seed, metadata={"caption": text}), f"{path}.pt")
    elif kind == "regions":
        path.with_suffix(".csv").write_text(
            f"chrom,start,end,label\n1,{100 + 70 * seed},{110 + 70 * seed},{+is_copy}\n"
        )
    else:
        dna.write_vcf(path.with_suffix(".vcf"), [("chr1" if is_copy else "1", *dna.snv(GENOME, 100 + seed))])


@pytest.fixture
def read(load, tmp_path):
    """`read(kind, ["train/1", "test/1c"])`: a corpus of such items. A name that ends in c is a copy."""
    genome = {"genome": str(dna.write_fasta(tmp_path / "genome.fa", {"1": GENOME})), "window_size": 64}
    needed = {"regions": genome, "variants": genome, "music": {"instrumental": True}}

    def read_corpus(kind, names, folder="corpus", **options):
        if not (tmp_path / folder).exists():
            for name in names:
                write_item(kind, tmp_path / folder, name, int(name.split("/")[-1].rstrip("c")), name.endswith("c"))
        return load(kind, tmp_path / folder, **needed.get(kind, {}), **options)

    return read_corpus


def stem(source):
    return source.partition(".")[0]


def stems(data):
    return {split: [stem(row["source"]) for row in rows.select_columns("source")] for split, rows in data.items()}


KINDS = ["speech", "vision", "midi", "dna", "music", "latents", "regions", "variants"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_held_out_row_stays_and_its_copy_is_reported(kind, read):
    names = ["train/1", "train/2c", "train/3", "test/2", "test/4"]
    data = read(kind, names, on_error="raise")
    assert stems(data) == {"train": ["train/1", "train/3"], "test": ["test/2", "test/4"]}
    (skip,) = report(data).skipped
    assert (stem(skip.source), skip.reason, skip.fault) == ("train/2c", SAME, False)
    assert "kept in test" in skip.detail and (kind == "variants" or skip.detail.startswith("the same as test/2"))
    assert stems(read(kind, names, streaming=True)) == stems(data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_mix_keeps_out_what_another_corpus_holds_out(kind, read):
    def corpora(**options):
        scrape = read(kind, ["2c", "3", "1c"], "scrape", **options)
        return {"benchmark": read(kind, ["train/1", "test/2"], "benchmark", **options), "scrape": scrape}

    for _ in range(2):  # the second time from the cache
        data = mix(corpora())
        assert sorted(stems(data)["train"]) == ["1c", "3", "train/1"] and stems(data)["test"] == ["test/2"]
        assert [(stem(skip.source), skip.reason) for skip in report(data).skipped] == [("scrape/2c", SAME)]
    assert sorted(stems(mix(corpora(streaming=True)))["train"]) == ["1c", "3", "train/1"]
    assert len(mix(corpora(), check_leaks=False)["train"]) == 4


@pytest.mark.parametrize("kind", ["speech", "midi"])
def test_a_mix_of_processed_rows(kind, read):
    processor = speech.toy_processor() if kind == "speech" else MidiProcessor()
    options = {"processor": processor} | ({"window": 300} if kind == "midi" else {})
    corpora = {"a": read(kind, ["train/1", "test/2"], "a", **options), "b": read(kind, ["2c", "3"], "b", **options)}
    assert set(stems(mix(corpora, processor=processor))["train"]) == {"train/1", "3"}


def test_a_mix_keeps_near_copies_of_a_drawn_split_out(load, tmp_path):
    random = np.random.default_rng(0)
    midi.write(tmp_path / "a", {f"{n}.mid": midi.song(n) for n in range(8)})
    midi.write(tmp_path / "b", {f"{n}.mid": tune_copy(n, random) for n in range(8)})
    for near, is_apart in ((None, True), (False, False)):
        sides = stems(mix({n: load("midi", tmp_path / n, validation_fraction=0.3, near_duplicates=near) for n in "ab"}))
        assert set(sides["train"]).isdisjoint(sides["validation"]) == is_apart


@pytest.mark.parametrize("kind", ["speech", "music", "latents"])
def test_a_drawn_split_moves_copies_together_and_nothing_else(kind, read):
    names = [*map(str, range(12)), *(f"{n}c" for n in range(8))]
    before = stems(read(kind, names, validation_fraction=0.4, check_leaks=False))
    data = read(kind, names, validation_fraction=0.4)
    assert stems(data) != before and report(data).kept == len(names)
    for split, own in stems(data).items():
        assert own == sorted(own) and set(data[split]["split"]) == {split}
        assert all((name in own) == (name.rstrip("c") in before[split]) for name in names)
    assert stems(read(kind, names, validation_fraction=0.4, streaming=True)) == stems(data)


def test_segments_leak_only_where_they_overlap(load, tmp_path):
    for name in ("talk", "backup", "whole"):
        speech.write_clip(tmp_path / f"{name}.wav", seed=name == "whole", seconds=4)
    header = "file_name,text,start,end\n"
    (tmp_path / "test.csv").write_text(f"{header}talk.wav,same words,1,2\nwhole.wav,all of it,,\n")
    rows = "talk.wav,same words,0,1.1\nbackup.wav,shifted,1.2,2.2\nbackup.wav,later,3,4\nwhole.wav,a part,2,3\n"
    (tmp_path / "train.csv").write_text(header + rows)
    data = load("speech", tmp_path)
    assert speech.texts(data["train"]) == [["same words"], ["later"]] and report(data).reasons == {SAME: 2}


def test_a_real_song_is_known_by_its_sound_under_other_tags(real_data, load, tmp_path):
    songs = sorted((real_data / "music/songs").glob("*.ogg"))
    names = [f"train/{number}" for number in range(len(songs))]
    for name, song in zip([*names, "test/0"], [*songs, songs[0]], strict=True):
        midi.write(tmp_path, {f"{name}.ogg": song.read_bytes(), f"{name}.caption.txt": b"A song."})
    with av.open(str(songs[0])) as original, av.open(str(tmp_path / "test/0.ogg"), "w") as copy:
        track = copy.add_stream_from_template(original.streams.audio[0])
        track.metadata["comment"] = "from another shop"
        for packet in original.demux(audio=0):
            if packet.dts is not None:
                packet.stream = track
                copy.mux(packet)
    assert stems(load("music", tmp_path, instrumental=True)) == {"train": names[1:], "test": ["test/0"]}


def test_one_picture_may_serve_other_questions_but_no_copy_of_it_may(load, tmp_path):
    photo(1).save(tmp_path / "a.jpg")
    photo(1).save(tmp_path / "b.jpg", comment=b"from another site")
    photo(1, (80, 60)).save(tmp_path / "smaller.jpg")
    asked = [("a.jpg", "Which organ?"), ("a.jpg", "is it  AN X-ray?"), ("b.jpg", "Who?"), ("smaller.jpg", "Why?")]
    vision.write_records(tmp_path, [vision.record(*each, id=each[1]) for each in asked], "train.json")
    vision.write_records(tmp_path, [vision.record("a.jpg", "Is it an X-ray?", "Yes.")], "test.json")
    assert load("vision", tmp_path)["train"]["id"][:] == ["Which organ?", "Why?"]
    assert not report(load("vision", tmp_path, check_leaks=False)).skipped


def test_a_users_builder_and_a_train_split_that_is_all_copies(quiz, tmp_path):
    files = {"train": str(write_table(tmp_path / "a.csv", "abc")), "test": str(write_table(tmp_path / "b.csv", "cd"))}
    assert texts(quiz(data_files=files)) == {"train": ["a", "b"], "test": ["c", "d"]}
    same = dict.fromkeys(files, files["train"])
    with pytest.raises(CorpusError, match="No rows are left for the train split.*check_leaks=False"):
        quiz(data_files=same)
    assert quiz(data_files=same, check_leaks=False).num_rows == {"train": 3, "test": 3}


def test_process_keeps_the_splits_of_datasets_streams_and_lists_apart():
    a, b, c = (dna.random_bases(60, seed) for seed in range(3))
    rows = {"train": [a, reverse_complement(b)], "test": [b, c]}
    given = DatasetDict({name: Dataset.from_dict({"seq": own}) for name, own in rows.items()})
    streams = IterableDatasetDict({name: own.to_iterable_dataset() for name, own in given.items()})
    for each in (given, streams):
        assert [row["seq"] for row in process(each, kind="dna")["train"]] == [a]
    listed = [{"seq": seq, "split": name} for name, own in rows.items() for seq in own]
    assert [row["seq"] for row in process(listed, kind="dna")] == [a, b, c]


def test_a_large_stream_is_searched_only_if_asked(read, monkeypatch):
    monkeypatch.setattr(apply, "SMALL_RECORDS", 2)
    names = ["train/1", "train/2c", "test/2"]
    assert stems(read("speech", names, streaming=True))["train"] == names[:2]
    assert stems(read("speech", names, streaming=True, check_leaks=True))["train"] == names[:1]


def test_seeking_copies_opens_no_file_again(load, tmp_path):
    lines = (f"{dna.random_bases(400, n // 2)},{'train' if n % 7 else 'test'}\n" for n in range(200))
    (tmp_path / "a.csv").write_text("seq,split\n" + "".join(lines))
    counts = []
    for options in ({"check_leaks": False}, {"near_duplicates": "drop"}):
        with counting_opens(large=True) as opens:
            load("dna", tmp_path, validation_fraction=0.2, **options)
        counts.append(opens["a.csv"])
    assert counts[0] == counts[1] <= 3


def test_a_library_of_variants_is_not_gutted_in_silence(load, tmp_path):
    bases = dna.random_bases(400)
    variants = [bases[:at] + "N" + bases[at + 1 :] + dna.random_bases(8, at) for at in range(0, 400, 4)]
    write_table(
        tmp_path / "a.csv", [{"seq": each} for each in [*variants, *map(dna.random_bases, (99,) * 3, (1, 2, 3))]]
    )
    with pytest.raises(CorpusError, match="Most of the corpus.*near_duplicates=False"):
        for seed in range(8):  # until the family's draw holds it out
            load("dna", tmp_path, validation_fraction=0.3, seed=seed)
    assert report(load("dna", tmp_path, validation_fraction=0.3, near_duplicates=False)).kept == 103


def test_versions_of_a_piece_stop_the_draw_until_they_are_grouped(load, tmp_path):
    names = [f"{n:03}/{name}.mid" for n in range(8) for name in (f"{n:03}", f"versions/{n:03}-v1")]
    midi.write(tmp_path, {name: midi.song(seed, bars=6) for seed, name in enumerate(names)})
    with pytest.raises(CorpusError, match='versions of pieces in train.*group_by="piece"'):
        load("midi", tmp_path, validation_fraction=0.4)
    sides = stems(load("midi", tmp_path, validation_fraction=0.4, group_by="piece"))
    assert {name[:3] for name in sides["train"]}.isdisjoint(name[:3] for name in sides["validation"])
    assert report(load("midi", tmp_path, validation_fraction=0.4, near_duplicates=False)).kept == 16


def test_which_names_are_versions():
    together = [["a/Song.mid", "a/Song.1.mid", "a/song_take2.midi"], ["Bach/846/midi_score.mid", "Bach/846/Shi.mid"]]
    apart = ["Bach/847/Shi.mid", "b/Song.mid", "sonata.1.mid", "sonata.2.mid", "op_1.mid", "op_2.mid", "bwv1.mid"]
    pieces = piece_names([*sum(together, []), *apart])
    assert all(len({pieces[name] for name in names}) == 1 for names in together)
    assert len(set(pieces.values())) == len(together) + len(apart)


def test_paths_that_a_shell_has_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["task/train.csv", "task/dev.csv", "task/test.csv", "a/t.csv", "b/t.csv", "c/train/x.csv", "c/test/x.csv"]
    for seed, name in enumerate(names):
        write_table(tmp_path / name, [{"seq": dna.random_bases(40, seed)}])
    assert unexpanded(names[:3]) == "task/*.csv" and unexpanded(names[5:]) == "c/t*/x.csv"
    assert unexpanded(["c/test", "c/train"]) == "c"
    assert unexpanded(names[3:5]) is unexpanded(["a", "b"]) is unexpanded(names[:2]) is None
    for paths, splits in ((names[:3], ["train", "validation", "test"]), (["a", "task/test.csv"], ["train", "test"])):
        assert list(run_json("build", "dna", *paths, "--cache-dir", "cache")["splits"]) == splits
