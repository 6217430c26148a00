"""No credential reaches a file. The servers are on loopback or in memory."""

import fsspec
import pytest

import polycorpus
from polycorpus.credentials import without_credentials
from support import speech, vision
from support.hub import TOKEN

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
SECRET = "s3cr3t"


def holders(folder, secret=SECRET):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if secret in str(path) or secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://id:key@bucket/a@b", "s3://bucket/a@b"),
        ("https://h/a?sv=1&sig=x#top", "https://h/a?sv=1#top"),
        ("https://h/a?access_token=x&AWSAccessKeyId=y&X-Goog-Signature=z", "https://h/a"),
        ("https://h/watch?v=1&t=2", "https://h/watch?v=1&t=2"),
        ("hf://datasets/me/calls@main/a.wav", "hf://datasets/me/calls@main/a.wav"),
    ],
)
def test_a_url_loses_its_secrets_and_nothing_else(url, public):
    assert without_credentials(f"at {url} today") == f"at {public} today"


@pytest.mark.parametrize("kind", ["vision", "speech"])
def test_signed_urls_in_a_manifest_are_used_and_not_stored(load, tmp_path, kind):
    media = vision.encoded(vision.picture()) if kind == "vision" else speech.write_clip(tmp_path / "a.wav").read_bytes()
    column = "image" if kind == "vision" else "audio"
    with vision.web_server(lambda path, _: (200, media) if path == f"/a?Signature={SECRET}" else (404, b"")) as served:
        address = served[0].rstrip("/").replace("://", f"://me:{SECRET}@")
        urls = [f"{address}/{name}?Signature={SECRET}" for name in "ab"] + [f"s3://me:{SECRET}@bucket/c"]
        (tmp_path / "corpus").mkdir()
        speech.write_jsonl(tmp_path / "corpus/m.jsonl", [{column: url, "url": url, "text": "Hi"} for url in urls])
        options = {"allow_urls": True, "keep_columns": ["url"], "cache_dir": str(tmp_path / "cache")}
        data = load(kind, tmp_path / "corpus", **options)
    assert len(data["train"]) == 1 and len(polycorpus.report(data).skipped) == 2
    assert holders(tmp_path / "cache") == []


def test_a_login_in_the_corpus_url_is_not_stored(load, tmp_path):
    url = f"memory://me:{SECRET}@{tmp_path.name}"
    clip = speech.write_clip(tmp_path / "a.wav").read_bytes()
    memory = fsspec.filesystem("memory")
    memory.pipe({f"{url}/a.wav": clip, f"{url}/m.csv": b"file_name,text\na.wav,Hi\nb.wav,Ho\n"})
    options = {"data_files": f"{url}/m.csv", "storage_options": {"password": SECRET}, "cache_dir": tmp_path / "cache"}
    assert load("speech", **options)["train"].cache_files == load("speech", **options)["train"].cache_files
    memory.pipe(f"{url}/b.wav", clip[:-2] + b"\1\1")
    assert len(load("speech", **options)["train"]) == 2
    assert holders(tmp_path / "cache") == []


def test_a_hub_token_is_not_stored(hub, load, tmp_path):
    hub.add("me/calls", speech.write_corpus(tmp_path / "calls", 1), private=True)
    data = load("speech", repo_id="me/calls", token=TOKEN, cache_dir=str(tmp_path / "all/cache"))
    data.save_to_disk(tmp_path / "all/saved")
    assert holders(tmp_path / "all", TOKEN) == []


def test_a_processors_token_argument_is_not_saved(tmp_path):
    class Own(polycorpus.CorpusProcessor):
        kinds = ("dna",)

        def __init__(self, token=None, mask="[M]", source=""):
            self.token, self.mask, self.source = token, mask, source

    Own(f"hf_{SECRET * 6}", "<m>", f"https://me:{SECRET}@host/vocab").save_pretrained(tmp_path)
    assert holders(tmp_path) == []
    assert Own.from_pretrained(tmp_path).mask == "<m>"
