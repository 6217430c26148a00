"""Keeping logins, tokens and signatures out of all that is stored or shown."""

import re
from typing import Any

_URL = re.compile(r"""(?<![A-Za-z0-9+.-])[A-Za-z][A-Za-z0-9+.-]{1,30}://[^\s"<>]+""")
_LOGIN = re.compile(r"(?<=://)[^/?#]*@")
_LOGIN_IN_PATH = re.compile(r":/?[^/]*@")
_SECRET_PARAMETER = re.compile(
    r"x-(?:amz|goog|oss)-.*|.*(?:token|signature|secret|password|credential|(?:api|access)[_-]?key(?:[_-]?id)?)s?"
    r"|sig|key|auth|authorization|jwt|hmac|pass|pwd|policy|key-pair-id|googleaccessid|rlkey",
    re.IGNORECASE,
)
_HUB_TOKEN = re.compile(r"hf_[A-Za-z0-9_]{20,}")
_SECRET_SETTINGS = ("storage_options", "api_key", "password", "hf_token", "hub_token", "access_token", "auth_token")


def without_credentials(text: str) -> str:
    """Return the text with the login and the secret parameters taken out of each URL in it.

    >>> without_credentials("see https://me:pw@host/a.png?w=9&X-Amz-Signature=ab and https://host/watch?v=1")
    'see https://host/a.png?w=9 and https://host/watch?v=1'
    """
    return _URL.sub(_public_url, text) if "://" in text else text


def _public_url(found: re.Match[str]) -> str:
    url, hash_sign, fragment = _LOGIN.sub("", found[0]).partition("#")
    address, _, query = url.partition("?")
    parameters = query.split("&")
    public = [each for each in parameters if not _SECRET_PARAMETER.fullmatch(each.partition("=")[0])]
    if public != parameters:
        url = f"{address}?{'&'.join(public)}" if public else address
    return url + hash_sign + fragment


def may_hold_credentials(path: str) -> bool:
    """Return whether a local path looks as if it was made from a URL with a login or a secret parameter.

    >>> may_hold_credentials("/wav/s3:/me:pw@host/a"), may_hold_credentials("/a?sig=1"), may_hold_credentials("/a@2x")
    (True, True, False)
    """
    if "@" in path and _LOGIN_IN_PATH.search(path):
        return True
    parameters = path.partition("?")[2].split("&") if "?" in path else ()
    return any(_SECRET_PARAMETER.fullmatch(each.partition("=")[0]) for each in parameters)


def public_cell(cell: Any) -> Any:
    """Return a cell of any shape with `without_credentials` applied to its texts."""
    if isinstance(cell, str):
        return without_credentials(cell)
    if isinstance(cell, list):
        return [public_cell(each) for each in cell]
    if isinstance(cell, dict):
        return {name: public_cell(each) for name, each in cell.items()}
    return cell


def is_credential(name: str, value: object) -> bool:
    """Return whether an argument holds a credential. One named `token` may just as well be part of a vocabulary."""
    return name in _SECRET_SETTINGS or (isinstance(value, str) and bool(_HUB_TOKEN.fullmatch(value)))
