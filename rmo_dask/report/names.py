"""File names from users' text."""

import re
import unicodedata
from collections import Counter

_MOST_BYTES = 120
# Windows keeps these for devices, whatever follows a dot.
_RESERVED = re.compile(r"index$|(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


class FileStems:
    """Stems that are safe on any system, and distinct even where case is ignored."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, name: str) -> str:
        plain = re.sub(r"[^\w.-]+", "_", unicodedata.normalize("NFKC", name))
        stem = plain.encode()[:_MOST_BYTES].decode(errors="ignore").strip("._-") or "sample"
        if _RESERVED.match(stem):
            stem = f"sample_{stem}"
        self._uses[stem.casefold()] += 1
        uses = self._uses[stem.casefold()]
        return stem if uses == 1 else f"{stem}~{uses}"  # no other stem has a tilde
