"""Writes what the ranks and their commands have left into the run folder, without secrets."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path

from orchestrator.evidence import record
from orchestrator.executor.collecting import without_secrets
from orchestrator.executor.facts import Collected
from orchestrator.model.events import RankResult, Trial
from orchestrator.util import text
from orchestrator.util.secrets import Secrets


class Filer:
    """Each file is written once, or appended to, so that a launcher can copy the folder as it grows."""

    def __init__(self, folder: Path, secrets: Secrets) -> None:
        self._folder = folder
        self._secrets = secrets

    def file_result(self, trial: Trial, result: RankResult, files: dict[str, bytes]) -> RankResult:
        """Writes the end of a rank's output. The result keeps it too only where the rank failed."""
        said = {part: self._secrets.hide(getattr(result, part)) for part in ("message", "log", "stack")}
        node = text.file_name(result.node)
        with self._writing():
            if said["log"] or said["stack"]:
                with (self._folder / "logs" / f"{node}.ranks.log").open("a", encoding="utf-8") as log:
                    log.write(f"--- trial {trial.id}, {trial.job!r}, device {result.device}: {result.status}\n")
                    log.write(text.printable_lines(said["log"] + said["stack"]))
            for name, content in files.items():
                trace = f"{text.file_name(trial.job)}-{node}-{result.device}-{trial.id}.{name}"
                self._write(Path("traces", trace), zlib.decompress(content))
        return result.model_copy(update=said | ({"log": ""} if result.status == "ok" else {}))

    def file_collected(self, trial: Trial, node: str, collected: Collected) -> list[str]:
        """Writes a command's whole output and its artifacts. Returns the remarks on what was left behind."""
        place = Path(text.file_name(trial.job), text.file_name(node))
        with self._writing():
            for device, content in collected.outputs.items():
                output = self._secrets.hide(zlib.decompress(content).decode(errors="replace"))
                self._write(Path("logs", "output", place, f"trial-{trial.id}-device-{device}.log"), output.encode())
            for name, content in collected.artifacts.items():
                artifact = without_secrets(zlib.decompress(content), self._secrets)
                self._write(Path("artifacts", place, f"trial-{trial.id}", self._secrets.hide(name)), artifact)
        return list(map(self._secrets.hide, collected.remarks))

    def _write(self, name: Path, content: bytes) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(content)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise record.cannot_write(self._folder, error) from None
