"""Stop strings in text that arrives in pieces."""

from collections.abc import Sequence


class StopStrings:
    """It passes text on up to the first stop string, and holds back what may be the beginning of one."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings, self._held = strings, ""
        self.is_found = False

    def passed(self, piece: str, is_last: bool = False) -> str:
        text = self._held + piece
        if found := [place for string in self._strings if (place := text.find(string)) >= 0]:
            self.is_found, self._held = True, ""
            return text[: min(found)]
        end = len(text) if is_last else self._start_of_partial_match(text)
        self._held = text[end:]
        return text[:end]

    def _start_of_partial_match(self, text: str) -> int:
        earliest = max(len(text) - max(map(len, self._strings), default=0), 0)
        for start in range(earliest, len(text)):
            if any(string.startswith(text[start:]) for string in self._strings):
                return start
        return len(text)
