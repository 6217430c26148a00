"""Short, stable digests for cache keys, splits and seeds."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import xxhash

_as_json = json.JSONEncoder(sort_keys=True, default=str).encode  # `json.dumps` would make an encoder at each call


def digest(*values: Any) -> str:
    """Return 16 hex digits that depend only on the JSON form of `values`."""
    return xxhash.xxh3_64_hexdigest(_as_json(values).encode())


def mapping_digest(mapping: Mapping[str, int]) -> str:
    """Return `digest`, several times sooner for a vocabulary, since it sorts names and not pairs.

    >>> mapping_digest({"é": 0, "a": 1}) == digest({"é": 0, "a": 1})
    True
    """
    return xxhash.xxh3_64_hexdigest(
        json.dumps([{name: mapping[name] for name in sorted(mapping)}], default=str).encode()
    )


def digest_texts(texts: Iterable[str]) -> str:
    """Return a digest of very many texts without NUL, such as paths, several times sooner than `digest`."""
    return digest_bytes("\0".join(texts).encode(errors="surrogatepass"))


def digest_bytes(content: Any) -> str:
    """Return 32 hex digits for the content of any buffer."""
    return xxhash.xxh3_128_hexdigest(content)


def hash_text(text: str) -> int:
    """Return a 64-bit hash that is the same in every process and release: stored splits depend on it."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))
