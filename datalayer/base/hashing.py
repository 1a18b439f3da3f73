"""A short digest of texts."""

import hashlib
from collections.abc import Iterable


def digest(*parts: str) -> str:
    return digest_of_all(parts)


def digest_of_all(parts: Iterable[str]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(f"{len(part)}:{part}".encode(errors="surrogatepass"))
    return hasher.hexdigest()[:32]
