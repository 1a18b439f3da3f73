"""Tells from a setting's name and value whether it is a secret: `api_token` is, and `pad_token` is not."""

from __future__ import annotations

import functools
import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ISSUERS = (
    "access|account|anthropic|api|app|auth|aws|azure|bearer|bot|client|comet|encryption|gh|github|gitlab|hf|"
    "hub|huggingface|kaggle|license|oauth|openai|private|refresh|sas|security|signing|slack|ssh|subscription|"
    "wandb"
)
_SECRET_WORDS = (
    rf"[a-z]*(?:password|passwd|passphrase|secret)s?|secret_?keys?|(?:{_ISSUERS})_?(?:key|token)s?|"
    "session_?token|credentials?|creds|authorization|cookies?|connection_string|webhook(?:_url)?"
)
_SECRET = re.compile(
    rf"(?:^|_)(?:(?:{_SECRET_WORDS})(?:_|$)|(?:auth|pwd)$)|(?:^|db_|mail_|proxy_|smtp_|user_)pass$"
)
_ENDS_IN_SECRET = re.compile(rf"(?:^|_)(?:{_SECRET_WORDS})(?<!s)$")
# `password_file` says where a secret is, but is not one itself.
_ABOUT_A_SECRET = re.compile(
    r"_(?:col|column|count|dim|dir|env|feature|field|file|folder|len|length|mode|name|path|size|type|var)s?$"
)
_TOKENIZER_WORD = re.compile(
    r"(?:^|_)(?:audio|begin|blank|bos|class|cls|delimiter|empty|end|eod|eos|eot|first|image|initializer|"
    r"instance|lang|last|mask|newline|next|null|oov|pad|padding|placeholder|prefix|sep|separator|sos|space|"
    r"special|split|start|stop|suffix|target|task|trigger|unk|unknown|video)_"
)
_DATA_KEY = re.compile(r"(?:^|_)(?:cache|data|dataset|file|hash|object|partition|record|row|run|s|sort)_key$")
_TOKEN_LIKE = re.compile(r"[\w.:+/=~!@#$%^&*-]{6,}", re.ASCII)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d+/=_-]{20,200}")
_LONG_RUN = re.compile(r"[A-Za-z\d]{12}")


@functools.lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def is_secret_name(name: object) -> bool:
    """Whether all text under this name is secret, whatever its value."""
    words = _snake_case(str(name))
    return bool(_SECRET.search(words)) and not _ABOUT_A_SECRET.search(words)


def is_secret(name: object, value: object) -> bool:
    """Whether a setting is a secret. For `token` and an unknown `*_key`, the value decides."""
    words = _snake_case(str(name))
    if isinstance(value, int) and not isinstance(value, bool):
        return bool(_ENDS_IN_SECRET.search(words)) and abs(value) >= 1000
    if not isinstance(value, str) or not value:
        return False
    if is_secret_name(name):
        return True
    if words.rpartition("_")[2] == "token":
        return bool(_TOKEN_LIKE.fullmatch(value)) and not _TOKENIZER_WORD.search(words)
    is_some_key = words.endswith("_key") and not _DATA_KEY.search(words)
    return is_some_key and bool(_RANDOM.fullmatch(value) and _LONG_RUN.search(value))
