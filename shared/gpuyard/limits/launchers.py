"""Parses the options that a command gives torchrun, accelerate or deepspeed, and checks them against the job's size."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

SHELLS = ("sh", "bash", "dash", "zsh", "ash")
WRAPPERS = ("exec", "env", "time", "nohup", "uv", "poetry", "run", "then", "do", "else", "export")
MODULES = {"torch.distributed.run": "torchrun", "torch.distributed.launch": "torchrun"}
SWITCHES = {
    "torchrun": ("standalone", "m", "module", "no-python", "run-path", "use-env", "virtual-local-rank"),
    "accelerate": (
        "multi-gpu",
        "cpu",
        "use-deepspeed",
        "use-fsdp",
        "same-network",
        "m",
        "module",
        "no-python",
        "debug",
    ),
    "deepspeed": ("module", "no-python", "no-ssh", "no-local-rank", "force-multi"),
}
# The others' words for torchrun's options, and the abbreviation of it that is in common use.
SYNONYMS = {
    **dict.fromkeys(("nproc", "num-gpus"), "nproc-per-node"),
    **dict.fromkeys(("num-machines", "num-nodes"), "nnodes"),
    "machine-rank": "node-rank",
    "main-process-ip": "master-addr",
}
LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|0\.0\.0\.0)(:\S*)?")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
SEPARATORS = ";&|\n"
COMPUTED = "$"
"""The stand-in for a value that is known only as the job runs."""


@dataclass(frozen=True)
class Launch:
    program: str
    options: Mapping[str, str]
    """The options, under torchrun's names, including those that PET_ variables set."""

    def count(self, option: str) -> int | None:
        return _count(self.options.get(option, ""))

    @property
    def standalone(self) -> bool:
        return self.options.get("standalone", "0") != "0"

    @property
    def nodes(self) -> tuple[int, int] | None:
        """The fewest and the most nodes, if the command spells them out."""
        least, _, most = self.options.get("nnodes", "").partition(":")
        first, last = _count(least), _count(most or least)
        return None if first is None or last is None else (first, last)

    @property
    def processes(self) -> int | None:
        """How many processes start on each node. accelerate's own option counts those of all nodes."""
        if self.program != "accelerate":
            return self.count("nproc-per-node")
        total, nodes = self.count("num-processes"), self.count("nnodes")
        if nodes is None and not {"nnodes", "config-file"} & self.options.keys():
            nodes = 1
        return total // nodes if total and nodes and "cpu" not in self.options else None

    @property
    def address(self) -> str:
        return self.options.get("rdzv-endpoint") or self.options.get("master-addr", "")

    @property
    def ranks_are_fixed(self) -> bool:
        """Whether the command gives each worker's rank. Otherwise the workers draw their ranks as they meet."""
        return self.options.get("rdzv-backend", "static") == "static"


def launches(command: Sequence[str], variables: Mapping[str, str] | None = None) -> list[Launch]:
    """Finds each call of torchrun, accelerate or deepspeed in a command, or in the script of its `sh -c`."""
    found, known = [], dict(variables or {})
    for words in _commands(list(command)):
        while words and (words[0] in WRAPPERS or ASSIGNMENT.fullmatch(words[0])):
            if assigned := ASSIGNMENT.fullmatch(words.pop(0)):
                known[assigned[1]] = assigned[2]
        if started := _program(words):
            program, arguments = started
            inherited = {
                name.removeprefix("PET_").lower().replace("_", "-"): value
                for name, value in known.items()
                if name.startswith("PET_") and program == "torchrun"
            }
            found.append(Launch(program, inherited | _options(arguments, SWITCHES[program])))
    return found


def gpu_problems(launch: Launch, gpus: int) -> Iterator[str]:
    """Checks a worker's processes against its GPUs. A worker without GPUs may run any number of them."""
    if gpus and (launch.processes or 0) > gpus:
        unit = "GPUs" if gpus > 1 else "GPU"
        yield (
            f"{launch.program} starts {launch.processes} processes on a worker with {gpus} {unit}, and "
            f"the others find none. Start {gpus}, or ask for {launch.processes} GPUs."
        )
    elif not gpus and launch.options.get("nproc-per-node") == "gpu":
        yield f"{launch.program} starts a process for each GPU, and the worker has none. Ask for a GPU."


def peer_problems(launch: Launch, workers: int) -> Iterator[str]:
    """Checks that so many workers, which all run this command, would find each other and train together."""
    program = launch.program
    if workers > 1 and launch.standalone:
        yield f"With --standalone, each of the {workers} workers would train alone. Remove it."
    elif launch.nodes and not launch.nodes[0] <= workers <= launch.nodes[1] and not launch.standalone:
        yield f"{program} expects {launch.options['nnodes']} nodes, and the run has {workers}. Make them agree."
    elif workers > 1 and LOOPBACK.fullmatch(launch.address):
        yield f"Each worker would look for its peers at {launch.address}, which is itself. Name the first worker."
    elif workers > 1 and launch.ranks_are_fixed and (rank := launch.count("node-rank")) is not None:
        yield f"Every worker would have rank {rank}. Take the rank from the worker's index."


def job_problems(command: Sequence[str], variables: Mapping[str, str], gpus: int, workers: int) -> Iterator[str]:
    """Checks a command against the job's GPUs and workers. `workers` is 1 unless the job is distributed."""
    for launch in launches(command, variables):
        yield from gpu_problems(launch, gpus)
        yield from peer_problems(launch, workers)


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _commands(command: list[str]) -> Iterator[list[str]]:
    shell = command and command[0].rpartition("/")[2] in SHELLS
    flag = next((at for at, word in enumerate(command[:-1]) if shell and re.fullmatch(r"-[a-z]*c[a-z]*", word)), None)
    if flag is None:
        yield command
        return
    # What a shell computes can have spaces in it, and a comment can have an odd quote.
    script = re.sub(r"\$\([^()]*(\([^()]*\)[^()]*)*\)|`[^`]*`", COMPUTED, command[flag + 1].replace("\\\n", " "))
    lexer = shlex.shlex(re.sub(r"(?m)(^|\s)#.*", r"\1", script), posix=True, punctuation_chars=SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        return
    if {"if", "case"} & set(words):
        return  # Which branch a worker takes can't be told.
    current: list[str] = []
    for word in [*words, ";"]:
        if word and not word.strip(SEPARATORS):
            yield current
            current = []
        else:
            current.append(word)


def _program(words: list[str]) -> tuple[str, list[str]] | None:
    name = words[0].rpartition("/")[2] if words else ""
    if name in ("torchrun", "deepspeed"):
        return name, words[1:]
    if name == "accelerate" and words[1:2] == ["launch"]:
        return name, words[2:]
    if name.startswith("python"):
        rest = [word for word in words[1:] if word != "-u"]
        if len(rest) > 1 and rest[0] == "-m" and rest[1] in MODULES:
            return MODULES[rest[1]], rest[2:]
    return None


def _options(arguments: list[str], switches: Sequence[str]) -> dict[str, str]:
    """Parses the options before the script's name. What follows it is the script's own."""
    options, rest = {}, iter(arguments)
    for word in rest:
        if not word.startswith("-"):
            if COMPUTED in word and not word.endswith(".py"):
                options["computed"] = word  # A variable that may hold more options.
                continue
            break
        spelt, equals, value = word.lstrip("-").partition("=")
        name = spelt.replace("_", "-")
        options[SYNONYMS.get(name, name)] = value if equals else "1" if name in switches else next(rest, "")
    return options
