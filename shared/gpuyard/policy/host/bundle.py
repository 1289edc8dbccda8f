"""Builds the `--policy-pack` arguments for a repo's packs, with ours served from one process instead of one each."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.errors import Refusal, nearest, suggestion
from gpuyard.policy.host import exemptions, ownership
from gpuyard.policy.host.evaluation import RuleConfig
from gpuyard.policy.host.findings import NOTICES, Kind
from gpuyard.policy.host.packs import MANIFEST, Pack, is_ours, load_pack, pack_directories
from gpuyard.policy.host.scaffold import TEMPLATE
from gpuyard.policy.rules import Level, option_key

STANDARD_ENTRY_POINT = (TEMPLATE / "__main__.py").read_text(encoding="utf-8")
SHARED_ENTRY_POINT = """\
import gc, json
from pathlib import Path
gc.set_threshold(200_000)
from gpuyard.policy.host.server import serve
serve(*json.loads(Path(__file__).with_name("packs.json").read_bytes()), vetted=True)
"""
Config = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class PackArguments:
    """The packs' folders and their configuration files. Pulumi wants one file for each pack, in the same order."""

    packs: list[str]
    configs: list[str]


def pack_arguments(root: Path, environment: str, scratch: Path) -> PackArguments:
    """Writes the shared pack and the configurations under `scratch`, which must last as long as the engine runs."""
    packs = pack_directories(root.resolve())
    configs = {pack: _spelt_out(pack, load_pack(pack), environment) for pack in packs if is_ours(pack)}
    shared: list[Path] = []
    for pack in configs:
        if _has_standard_entry_point(pack) and all(_can_join(configs[pack], configs[other]) for other in shared):
            shared.append(pack)
    served = [
        (pack, _merged([configs[pack]], environment) if pack in configs else _read_config(pack, environment))
        for pack in packs
        if pack not in shared
    ]
    scratch.mkdir(parents=True, exist_ok=True)
    if shared:
        together = _merged([configs[pack] for pack in shared], environment)
        served.insert(0, (_write_pack(scratch / "packs", shared), together))
    arguments = PackArguments([], [])
    for number, (pack, config) in enumerate(served):
        (path := scratch / f"config-{number}.json").write_text(json.dumps(config))
        arguments.packs.append(str(pack))
        arguments.configs.append(str(path))
    return arguments


def rule_configs(folder: Path, pack: Pack, environment: str) -> dict[str, RuleConfig]:
    """A pack's configuration as the engine would hand it over, for running its rules without the engine."""
    rules, configs = {rule.name: rule for rule in pack.rules}, {}
    for name, entry in _spelt_out(folder, pack, environment).items():
        options, where = dict(entry), f"{config_file(folder, environment)}: {name}"
        level = options.pop("enforcementLevel", rules[name].level if name in rules else Level.ADVISORY)
        if level not in (*Level, "remediate"):
            raise Refusal(f'{where} has the level "{level}". {suggestion(str(level), Level)}')
        if options and name in rules:
            import jsonschema

            schemas = {option_key(argument): dict(each.schema) for argument, each in rules[name].options.items()}
            for fault in jsonschema.Draft7Validator({"properties": schemas}).iter_errors(options):
                raise Refusal(f"{where} can't take this {fault.path[0]}: {fault.message}.")
        configs[name] = RuleConfig(Level.MANDATORY if level == "remediate" else Level(level), options)
    return configs


def config_file(pack: Path, environment: str) -> Path | None:
    candidates = (pack / f"config.{environment}.json", pack / "config.json")
    return next((path for path in candidates if path.is_file()), None)


def _can_join(one: Config, other: Config) -> bool:
    """Whether two packs can share a process without changing a verdict."""
    return _is_strict(one) == _is_strict(other) and one.keys() & other.keys() <= NOTICES.keys()


def _has_standard_entry_point(pack: Path) -> bool:
    """Whether `__main__.py` is unedited. An edited one may do anything, so it is run as it is."""
    entry = pack / "__main__.py"
    return entry.is_file() and entry.read_text(encoding="utf-8-sig", errors="replace") == STANDARD_ENTRY_POINT


def _is_strict(config: Config) -> bool:
    return config[Kind.UNJUDGED].get("enforcementLevel") in ("mandatory", "remediate")


def _read_config(pack: Path, environment: str) -> dict[str, Any]:
    path = config_file(pack, environment)
    if path is None:
        return {}
    try:
        config = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} isn't valid JSON: {error}") from None
    if not isinstance(config, dict) or not all(isinstance(entry, str | dict) for entry in config.values()):
        raise Refusal(f'{path} must map rules to levels or objects, such as {{"images-are-pinned": "advisory"}}.')
    return config


def _spelt_out(pack: Path, loaded: Pack, environment: str) -> Config:
    """An entry for each of a pack's policies, with `all` applied, so that it can't reach another pack's."""
    path = config_file(pack, environment)
    entries = {
        name: {"enforcementLevel": entry} if isinstance(entry, str) else entry
        for name, entry in _read_config(pack, environment).items()
    }
    every = entries.pop("all", {})
    rules = {rule.name: [*map(option_key, rule.options)] for rule in loaded.rules}
    options = rules | {notice.value: [exemptions.OPTION] if notice is Kind.EXEMPTED else [] for notice in NOTICES}
    for name, entry in entries.items():
        if name not in options:
            hint = f' Did you mean "{close}"?' if (close := nearest(name, options)) else " docs/rules.md lists them."
            raise Refusal(f'{path}: the {pack.name} pack has no rule "{name}".{hint}')
        keys = ["enforcementLevel", *options[name]]
        for key in sorted(entry.keys() - set(keys)):
            raise Refusal(f'{path}: {name} has no option "{key}". {suggestion(key, keys)}')
    try:
        list(exemptions.configured(entries.get(Kind.EXEMPTED, {}).get(exemptions.OPTION, []), rules))
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None
    return {name: every | entries.get(name, {}) for name in options}


def _merged(configs: list[Config], environment: str) -> Config:
    """One configuration for the packs of a process, which also tells them that the stack is this repo's."""
    merged = {name: entry for config in configs for name, entry in config.items() if entry}
    exempt = [each for config in configs for each in config[Kind.EXEMPTED].get(exemptions.OPTION, [])]
    return merged | {Kind.EXEMPTED: {exemptions.OPTION: exempt, ownership.OPTION: environment}}


def _write_pack(folder: Path, packs: list[Path]) -> Path:
    folder.mkdir(exist_ok=True)
    manifest = {"runtime": {"name": "python", "options": {"virtualenv": sys.prefix}}}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    (folder / "packs.json").write_text(json.dumps([str(pack) for pack in packs]))
    (folder / "__main__.py").write_text(SHARED_ENTRY_POINT)
    return folder
