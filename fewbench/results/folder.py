"""The results folder: records, models, and what each table was made from."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fewbench.files import stamp, write
from fewbench.progress import say
from fewbench.results.reading import Damaged, read, read_record
from fewbench.results.records import Record
from fewbench.suites.cell import Cell
from fewbench.suites.experiment import Experiment
from fewbench.suites.source import Overrides, shipped_suites


class View(BaseModel):
    """How to make one Markdown file again."""

    format: Literal[1] = 1
    suite: str
    """A shipped suite's name, or a path from the results folder."""
    overrides: Overrides


class ResultsFolder:
    def __init__(self, root: Path) -> None:
        self.root, self.models = root, root / "models"
        self._loaded: dict[Path, tuple[tuple[int, int], Record]] = {}
        self.refresh()

    def refresh(self) -> None:
        """Notice what other runs have stored. Only the records that are asked for are read."""
        self._files: dict[str, list[Path]] = defaultdict(list)
        """By the identity in their names."""
        for file in sorted(self.root.glob("records/**/[!.]*.json")):
            self._files[Path(file.stem).stem.rpartition(".")[2]].append(file)

    def find(self, cell: Cell, fingerprint: str | None) -> tuple[Record, bool] | None:
        """The cell's record, and whether it is stale. Without a `fingerprint`, any data will do."""
        readable, damaged = self._read(self._files[cell.identity])
        if damaged and not readable:  # or a run would write over it
            raise next(iter(damaged.values()))
        records = standing(readable)
        current = [r for r in records if r.key == cell.key(fingerprint or r.fingerprint)]
        return (newest(current or records), not current) if records else None

    def everything(self) -> tuple[list[Record], dict[Path, Damaged]]:
        """Every record, whatever its file is called, and the files that hold none."""
        self.refresh()
        return self._read(sorted(file for files in self._files.values() for file in files))

    def _read(self, files: list[Path]) -> tuple[list[Record], dict[Path, Damaged]]:
        records, damaged = [], {}
        for file in files:
            try:
                records.append(self._record_in(file))
            except Damaged as error:
                damaged[file] = error
        return records, damaged

    def add(self, cell: Cell, record: Record) -> None:
        files, hashes = self._files[record.identity], f".{record.identity}.{record.key}.json"
        new = self.root / "records" / cell.dataset / f"{cell.row}.{cell.column}{hashes}"
        file = next((file for file in files if file.name.endswith(hashes)), new)
        if record.status != "done" and file.exists() and read_record(file).status == "done":
            return  # a rerun that went wrong does not cost the finished cell
        fields = record.model_dump(mode="json").items()
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields)
        write(file, f"{{\n{lines}\n}}\n")
        if file not in files:
            files.append(file)

    def _record_in(self, file: Path) -> Record:
        """Read once, unless a run has replaced it since."""
        if file not in self._loaded or self._loaded[file][0] != stamp(file):
            self._loaded[file] = stamp(file), read_record(file)
        return self._loaded[file][1]

    def prepare_for_models(self) -> None:
        write(self.models / ".gitignore", "*\n")

    def remember(self, experiment: Experiment) -> None:
        path = experiment.path.resolve()
        shipped = {file.resolve(): name for name, file in shipped_suites().items()}
        suite = shipped.get(path) or Path(os.path.relpath(path, self.root.resolve())).as_posix()
        view = View(suite=suite, overrides=experiment.overrides)
        file = self.root / "views" / f"{experiment.stem}.json"
        if file.exists() and (other := read(View, file).suite) != suite:
            say(f"warning: {experiment.stem}.md held the tables of {other}; its records are kept")
        write(file, view.model_dump_json(indent=1) + "\n")

    def views(self) -> dict[str, tuple[Path, Overrides]]:
        """The suite file and overrides of each Markdown file, by its stem."""
        shipped = shipped_suites()
        views = {file.stem: read(View, file) for file in sorted(self.root.glob("views/[!.]*.json"))}
        return {
            stem: (shipped.get(view.suite, self.root / view.suite), view.overrides)
            for stem, view in views.items()
        }


def newest(records: list[Record]) -> Record:
    """A tie goes by content, so that neither the names nor the order of files can matter."""
    latest = max(record.finished for record in records)
    tied = [record for record in records if record.finished == latest]
    return max(tied, key=Record.model_dump_json) if len(tied) > 1 else tied[0]


def standing(records: list[Record]) -> list[Record]:
    """Less the attempts that went wrong at what another attempt finished."""
    done = {record.key for record in records if record.status == "done"}
    return [record for record in records if record.status == "done" or record.key not in done]
