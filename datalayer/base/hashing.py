"""A short digest of texts."""

import hashlib


def digest(*parts: str) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(f"{len(part)}:{part}".encode(errors="surrogatepass"))
    return hasher.hexdigest()[:32]
