"""The file of a batch job's results. It always holds the first lines' records in order, so a job can go on from it."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gen_client.prompts.file import PromptLine

_RECORD_START = b'{"line": '


class OutputFile:
    """`settings` is all that decides a result beside its line. A file that was written under others is refused."""

    def __init__(self, path: Path, lines: Sequence[PromptLine], settings: object) -> None:
        if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            raise ValueError(f"--output is written as JSON Lines, so name it .jsonl and not {path.suffix}")
        self._path, self._settings = path, hashlib.sha256(repr(settings).encode()).digest()
        self.failures = 0
        """Among the records that the file already held."""
        self.generated = 0
        """Those of them for which the model ran."""
        self.done = 0
        with path.open("ab+") as file:
            file.seek(0)
            size = 0
            for data in file:
                # An interrupt may have cut the last record short.
                if not data.endswith(b"\n") and _RECORD_START.startswith(data[: len(_RECORD_START)]):
                    break
                self._take(data, lines)
                size += len(data)
            file.truncate(size)

    def _take(self, data: bytes, lines: Sequence[PromptLine]) -> None:
        if not data.strip():
            return
        try:
            record: Any = json.loads(data)
        except ValueError:
            record = None
        is_same = isinstance(record, dict) and self.done < len(lines) and data.endswith(b"\n")
        if not is_same or record.get("input_hash") != self.input_hash(lines[self.done]):
            raise ValueError(
                f"record {self.done + 1} of {self._path} is not from these prompts and options, so the job cannot go "
                "on there: remove the file, or name another"
            )
        self.done += 1
        self.failures += "error" in record
        self.generated += "text" in record

    def input_hash(self, line: PromptLine) -> str:
        given = json.dumps([line.number, line.id, line.prompt, line.columns])
        return hashlib.sha256(self._settings + given.encode()).hexdigest()[:16]

    def append(self, record: str) -> None:
        with self._path.open("ab") as file:
            file.write(record.encode(errors="backslashreplace") + b"\n")
