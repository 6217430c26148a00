"""Archives and compressed files: damage never gives other bytes, and every member is read or reported."""

import bz2
import gzip
import io
import lzma
import random
import shutil
import stat
import tarfile
import warnings
import zipfile
from itertools import count

import pyarrow as pa
import pytest
import xxhash
from Bio import bgzf

import polycorpus
from polycorpus.builders.corpus import file as file_module
from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.archives import list_members
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")


def fasta(number, length=512):
    return f">c{number}\n{''.join(random.Random(number).choices('ACGT', k=length))}\n".encode()


MEMBERS = {f"g/{number}.fa": fasta(number) for number in range(6)}


def tar(members, format=tarfile.GNU_FORMAT):
    """Of (name, content), or (name, (type, target))."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (entry.type, entry.linkname), content = content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members:
            entry = zipfile.ZipInfo(name)
            if isinstance(content, tuple):
                entry.external_attr, content = stat.S_IFLNK << 16, content[1]
            archive.writestr(entry, content, method)
    return buffer.getvalue()


def zstd(content):
    """A frame with a checksum, as the zstd command writes and Arrow does not."""
    frame = bytearray(pa.compress(content, "zstd", asbytes=True))
    frame[4] |= 4
    return bytes(frame) + xxhash.xxh64_digest(content)[:3:-1]


def bgzip(content):
    buffer = io.BytesIO()
    writer = bgzf.BgzfWriter(fileobj=buffer)
    for start in range(0, len(content), 1000):
        writer.write(content[start : start + 1000])
        writer.flush()
    buffer.close = lambda: None
    writer.close()
    return buffer.getvalue()


COMPRESS = {
    "gz": lambda content: gzip.compress(content, mtime=0),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd,
}


def in_streams(suffix, content, size=1500):
    return b"".join(COMPRESS[suffix](content[start : start + size]) for start in range(0, len(content), size))


@pytest.fixture
def file_of(tmp_path):
    numbers = count()

    def write(name, content):
        (path := tmp_path / name).write_bytes(content)
        return File(name, str(path), len(content), str(next(numbers)), str(path))

    return write


@pytest.fixture
def unpack(file_of, tmp_path):
    """The content by name, and the skips by name."""

    def read(name, content):
        found, skips = {}, {}
        for member in list_members(file_of(name, content), tmp_path / "scratch"):
            if isinstance(member, Skip):
                skips[member.source.removeprefix(f"{name}/")] = member.reason
            else:
                found[member.name.removeprefix(f"{name}/")] = member.read_bytes()
        return found, skips

    return read


def flips(content, places):
    generator = random.Random(0)
    for place in places:
        yield content[:place] + bytes([content[place] ^ 1 << generator.randrange(8)]) + content[place + 1 :]


def damaged(content, times=60):
    """Flipped bits and cuts: at both ends, where the headers are, and anywhere."""
    places = [*range(12), *range(len(content) - 24, len(content)), *random.Random(1).sample(range(len(content)), times)]
    return [*flips(content, places), *(content[:place] for place in places if place)]


def refusals(read, contents, expected):
    """How many are refused. Each of the others must give what is `expected`."""
    refused = 0
    for content in contents:
        try:
            assert read(content) == expected
        except BadRecord as error:
            assert error.source and not isinstance(error, TransientError)
            refused += 1
    return refused


@pytest.mark.slow
@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("size", [1500, 10**6], ids=["many streams", "one"])
def test_a_damaged_compressed_tar_is_refused_or_read_right(suffix, size, unpack):
    content, name = in_streams(suffix, tar(MEMBERS.items()), size), f"a.tar.{suffix}"
    assert unpack(name, content) == (MEMBERS, {})
    assert refusals(lambda each: unpack(name, each), damaged(content, 30), (MEMBERS, {})) > 80


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_is_refused_or_read_right(method, unpack):
    content = zipped(MEMBERS.items(), method)
    index = range(content.index(b"PK\1\2"), len(content), 1 if method == zipfile.ZIP_DEFLATED else 9)
    assert refusals(lambda each: unpack("a.zip", each), [*damaged(content), *flips(content, index)], (MEMBERS, {})) > 80


def test_a_zip_member_whose_suffix_is_damaged_is_not_passed_over(file_of, tmp_path):
    start, _, end = zipped(MEMBERS.items()).rpartition(b"5.fa")
    with pytest.raises(BadRecord, match="a.zip: unreadable"):
        list_members(file_of("a.zip", start + b"5.fc" + end), tmp_path)


@pytest.mark.parametrize("held", [0, 2**25], ids=["large", "small"])
def test_the_start_of_a_damaged_zip_member_is_not_given_out(held, file_of, tmp_path, monkeypatch):
    monkeypatch.setattr(file_module, "_SMALL_BYTES", held)
    content = zipped([("a.fa", fasta(0, 50_000))], zipfile.ZIP_STORED).replace(b">c0", b">c1")
    (member,) = list_members(file_of("a.zip", content), tmp_path)
    with pytest.raises(BadRecord, match="a.zip/a.fa: unreadable file.*CRC"), member.open() as stream:
        stream.read(3)


@pytest.mark.parametrize("suffix", [*COMPRESS, "bgz"])
def test_a_damaged_compressed_file_is_refused_or_read_right(suffix, file_of):
    text = b"".join(MEMBERS.values())
    content = bgzip(text) if suffix == "bgz" else in_streams(suffix, text)
    second = content.index(content[:4], 4)

    def read(content):
        return file_of(f"a.fa.{suffix}", content).read_text().encode()

    assert read(content) == text
    assert refusals(read, [*damaged(content), *flips(content, range(second, second + 12))], text) > 140


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_zeros_after_the_last_stream_are_padding(suffix, unpack):
    assert unpack(f"a.tar.{suffix}", COMPRESS[suffix](tar(MEMBERS.items())) + bytes(100_000)) == (MEMBERS, {})


def test_bgzip_cut_between_blocks_is_refused(file_of):
    with pytest.raises(BadRecord, match="lacks the block with which bgzip ends"):
        file_of("a.fa.gz", bgzip(fasta(0, 5000))[:-28]).read_text()


@pytest.mark.parametrize("options", [{}, {"limit": 1}, {"streaming": True}])
def test_no_row_comes_from_a_file_whose_checksum_fails(options, load, tmp_path):
    content = gzip.compress(b"".join(fasta(number, 5120) for number in range(4)) + b"\n" * 2**22, compresslevel=0)
    (tmp_path / "a.fa.gz").write_bytes(content.replace(b"ACGT", b"ACGA", 1))
    (tmp_path / "b.fa").write_bytes(fasta(9))
    try:
        assert [row["chrom"] for row in load("dna", tmp_path, **options)["train"]] == ["c9"]
    except polycorpus.CorpusError as error:
        assert "limit" in options and "a.fa.gz: unreadable file" in str(error)


@pytest.mark.slow
def test_a_tar_cut_anywhere_or_with_a_damaged_header_is_refused(unpack):
    content = tar(MEMBERS.items())
    headers = range(0, 3 * 512 * len(MEMBERS), 3 * 512)
    end = headers[-1] + 3 * 512
    cuts = [content[:place] for place in (*headers, *(place + 100 for place in headers), end, *range(1, end, 301))]
    wiped = [content[: headers[2]] + bytes(size) + content[headers[2] + size :] for size in (512, 1536)]
    contents = [*cuts, *wiped, *flips(content, [place + offset for place in headers for offset in (0, 130, 156)])]
    assert refusals(lambda each: unpack("a.tar", each), contents, None) == len(contents)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_archives_joined_by_cat_are_all_read(compress, unpack):
    assert unpack("a.tar", b"".join(compress(tar([member])) for member in MEMBERS.items())) == (MEMBERS, {})


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_and_empty_files(format, unpack):
    members = {"é" * 120 + ".fa": b"A", "empty.fa": b""}
    assert unpack("a.tar", tar(members.items(), format)) == (members, {})
    assert unpack("a.tar", tar([], format)) == ({}, {})


@pytest.mark.parametrize("name, pack", [("a.tar", tar), ("a.zip", zipped)])
def test_links_are_followed_and_the_rest_is_reported(name, pack, unpack):
    targets = {"x/early": "../g/a", "folder": "g", "through": "folder/a", "chain": "x/early", "circle": "circle"}
    targets |= {"outside": "../g/a", "absolute": "/g/a", "dangling": "g/b"}
    links = [(link, (tarfile.SYMTYPE, target)) for link, target in targets.items()]
    found, skips = unpack(name, pack([*links, ("./g/a", b"old"), ("g/a", b"new")]))
    assert found == dict.fromkeys(["x/early", "through", "chain", "g/a"], b"new")
    unread = dict.fromkeys(["folder", "circle", "outside", "absolute", "dangling"], "link to no file in the archive")
    assert skips == unread | {"g/a": "name repeated in the archive"}


def test_hard_links_devices_and_pipes(unpack):
    odd = {"b": (tarfile.LNKTYPE, "./a"), "c": (tarfile.LNKTYPE, "gone"), "d": (tarfile.DIRTYPE, "")}
    odd |= {"e": (tarfile.CHRTYPE, ""), "f": (tarfile.FIFOTYPE, "")}
    found, skips = unpack("a.tar", tar([("a", b"old"), *odd.items(), ("a", b"new")]))
    assert (found, sorted(skips)) == ({"a": b"new", "b": b"old"}, ["a", "c", "e", "f"])


def test_members_that_are_left_out_are_in_the_report(load, tmp_path):
    members = [("a.fa", fasta(0)), ("a.fa", fasta(1)), ("b.fa", (tarfile.SYMTYPE, "/data/b.fa"))]
    (tmp_path / "a.tar").write_bytes(tar(members))
    data = load("dna", tmp_path)
    assert data["train"]["chrom"] == ["c1"]
    assert [(skip.source, skip.fault) for skip in polycorpus.report(data).skipped] == [
        ("a.tar/a.fa", True),
        ("a.tar/b.fa", True),
    ]


HURTS = {
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"3", b"4")),
    "all gone": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("hurt", HURTS)
@pytest.mark.parametrize("victim", ["3", "index.json"])
def test_a_damaged_copy_in_the_cache_is_made_anew(hurt, victim, file_of, tmp_path):
    archive = file_of("a.tar", tar(MEMBERS.items()))
    first = list_members(archive, tmp_path)
    HURTS[hurt](next(tmp_path.glob(f"unpacked/*/{victim}")))
    assert list_members(archive, tmp_path) == first
    assert [member.read_bytes() for member in first] == list(MEMBERS.values())
    (tmp_path / "a.tar").unlink()  # a sound copy is not made again
    assert list_members(archive, tmp_path) == first
