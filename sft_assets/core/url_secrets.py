"""URLs without their secrets. A password or a signed query opens a file, and is never shown, stored or hashed."""

import re
from typing import NoReturn
from urllib.parse import unquote

from sft_assets.core.errors import UserError

_CHAIN = re.compile(r"::(?=\w+://)")  # as in fsspec's `zip://a.jsonl::https://host/a.zip`
# Up to the host's `@`. A colon that no port follows starts a password, in which people leave `/` and `#` unescaped.
_USERINFO = re.compile(r"(?<=://)(?:[^/?#]*@|[^/?#:@\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")
_AZURE_CONTAINER = re.compile(r"(abfs|wasb|az)s?://[^:/@]*@")  # is no secret, though it stands where one would
_URL_IN_TEXT = re.compile(r"://[^\s'\"`]+")
_SECRET_IN_TEXT = re.compile(r"(?<![^\s/'\"`])[\w.%-]+:[^\s/@]+@|\?[\w.-]+=[^\s'\"`]+")  # of a URL with no scheme
_SHORTEST_SECRET = 4  # a shorter one can't be told from the words of a message


def public_url(url: str) -> str:
    """Returns a URL without its userinfo, query and fragment. A local path stays as it is."""
    return "::".join(map(_public_link, _CHAIN.split(url))) if "://" in url else url


def _public_link(url: str) -> str:
    if not _AZURE_CONTAINER.match(url):
        url = _USERINFO.sub("", url, count=1)
    return re.split("[?#]", url, maxsplit=1)[0]


def hide_secrets(text: str, url: str = "") -> str:
    """Returns a message without the secrets of the URLs in it, nor those of `url` wherever they stand."""
    if "://" in url:
        text = text.replace(url, public_url(url))
        for secret in _secrets_of(url):
            text = text.replace(secret, "…")
    return _SECRET_IN_TEXT.sub("", _URL_IN_TEXT.sub(lambda match: public_url(match[0]), text))


def _secrets_of(url: str) -> list[str]:
    """Returns a URL's passwords and its query, as typed and unescaped."""
    passwords = [userinfo.removesuffix("@").split(":", 1)[-1] for userinfo in _USERINFO.findall(url)]
    secrets = [url.partition("?")[2], *passwords]
    return [form for secret in secrets for form in (secret, unquote(secret)) if len(form) >= _SHORTEST_SECRET]


def fail_without_secrets(message: str, url: str = "") -> NoReturn:
    """Raises a `UserError` that has no secrets, and no link to the error in hand, which Dagster would store."""
    error = UserError(hide_secrets(message, url))
    try:
        raise error from None
    finally:
        error.__context__ = None
