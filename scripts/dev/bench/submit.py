"""Measures the time that `--code` adds to `yard job submit`."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from dev.bench.timers import Figure, alternating, run, seconds

FILES, FILE_BYTES = 5_000, 10_000


def figures(yard: Callable[..., str], rounds: int) -> dict[str, Figure]:
    """Times `tar`, and submissions of new and of unchanged code less one without code in the same round."""
    with TemporaryDirectory(prefix="yard-bench-") as scratch:
        _write_code(folder := Path(scratch, "code"))

        def submit(*options: str) -> str:
            return yard("job", "submit", "dev", "train", "--on", "batch", "--sandbox", "--json", *options)

        def with_code(*, uploads: bool) -> None:
            if json.loads(submit("--code", str(folder)))["code"]["uploaded"] is not uploads:
                raise SystemExit(f"The folder was {'not ' if uploads else ''}uploaded, so there is nothing to time.")

        def edited() -> float:
            with (folder / "0/0.py").open("a") as file:
                file.write("#\n")
            return seconds(lambda: with_code(uploads=True))

        got = alternating(
            rounds,
            "s",
            tar=lambda: seconds(lambda: run(["tar", "czf", f"{scratch}/code.tar.gz", "."], folder)),
            plain=lambda: seconds(submit),
            new=edited,
            unchanged=lambda: seconds(lambda: with_code(uploads=False)),
        )
    for name in ("new", "unchanged"):
        got[name] = Figure(
            [one - other for one, other in zip(got[name].samples, got["plain"].samples, strict=True)], "s"
        )
    return got


def _write_code(folder: Path) -> None:
    """Fills a folder with lines of real source in a random order, so that they compress as code does."""
    lines = [
        line
        for file in sorted(Path(json.__file__).parents[1].glob("*.py"))
        for line in file.read_bytes().splitlines(True)
    ]
    chance = random.Random(0)
    for index in range(FILES):
        (folder / str(index // 50)).mkdir(parents=True, exist_ok=True)
        (folder / f"{index // 50}/{index % 50}.py").write_bytes(b"".join(chance.choices(lines, k=500))[:FILE_BYTES])
