"""The file of a batch job's results. It always holds the first lines' records in order, so a job can go on from it."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gen_client.prompts.file import PromptLine


class OutputFile:
    """`settings` is all that decides a result beside its line. A file that was written under others is refused."""

    def __init__(self, file: BinaryIO, lines: Sequence[PromptLine], settings: object) -> None:
        self._file, self._settings = file, hashlib.sha256(repr(settings).encode()).digest()
        self.done = 0
        """The records that the file already held."""
        self.failures = 0
        """Those of them that have an error."""
        self.generated = 0
        """Those of them for which the model ran."""
        file.seek(0)
        size = 0
        for data in file:
            if data.strip() and not self._take(data, lines[self.done] if self.done < len(lines) else None):
                break
            size += len(data)
        file.truncate(size)

    def _take(self, data: bytes, line: PromptLine | None) -> bool:
        """False if it is the line's record, but an interrupt has cut it short."""
        try:
            record: Any = json.loads(data)
        except ValueError:
            record = None
        if line is not None and isinstance(record, dict) and record.get("input_hash") == self.input_hash(line):
            if not data.endswith(b"\n"):
                return False
            self.done += 1
            self.failures += "error" in record
            self.generated += "text" in record
            return True
        if line is not None and record is None and not data.endswith(b"\n"):
            start = b'{"line": %d, ' % line.number
            if start.startswith(data[: len(start)]):
                return False
        raise ValueError(
            f"record {self.done + 1} of {self._file.name} is not from these prompts and options, so the job cannot go "
            "on there: remove the file, or name another"
        )

    def input_hash(self, line: PromptLine) -> str:
        given = json.dumps([line.number, line.id, line.prompt, line.columns])
        return hashlib.sha256(self._settings + given.encode()).hexdigest()[:16]

    def append(self, record: str) -> None:
        self._file.write(record.encode(errors="backslashreplace") + b"\n")
        self._file.flush()


@contextmanager
def locked_for_appending(path: Path) -> Iterator[BinaryIO]:
    """Two runs would each write every record, and neither could be resumed. The lock ends with its process."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise ValueError(f"--output is written as JSON Lines, so name it .jsonl and not {path.suffix}")
    with path.open("ab+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is writing to {path}: wait for it, or name another file") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield file
