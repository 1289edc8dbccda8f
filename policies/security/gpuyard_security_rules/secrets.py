"""Secrets in plain settings, on any platform"""

import re
from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.containers import CONTAINERS, Container
from gpuyard.policy.views.hosts import BOOT_SCRIPTS

SHAPES = {
    "a Hugging Face token": r"\bhf_[A-Za-z0-9]{30}",
    "an AWS access key": r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30})",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "a Slack token": r"\bxox[abprs]-[\w-]{10}|hooks\.slack\.com/services/\w+/\w+/\w",
    "an API key": r"\b(sk-(ant-|proj-)[\w-]{20}|sk-[A-Za-z0-9]{32}|AIza[\w-]{35}|(nvapi-|wandb_v1_)[\w-]{30})",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
    "a password in a URL": r"://[^\s/:@]{1,100}:[^\s/@$%{<][^\s/@]{2,200}@",
}
PATTERNS = {what: re.compile(shape) for what, shape in SHAPES.items()}
SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|CREDENTIALS?|PASS)$|PASS(WORD|WD|PHRASE)$"
    r"|(^|_)(API|ACCESS|SECRET|PRIVATE|LICENSE|AUTH|SIGNING|WANDB|OPENAI|HF)_?KEY$"
)
# A tokenizer's special tokens, and the ids that make a request idempotent.
HARMLESS_NAME = re.compile(r"(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|CLIENT|NEXT|PER|MAX)_TOKEN$")
# In training, a token is often a word and a pass a sweep over the data. Under such a name, plain words are no secret.
AMBIGUOUS_NAME = re.compile(r"_(TOKEN|PASS)$")
CREDENTIAL_NAME = re.compile(
    r"(^|_)(ACCESS|ADMIN|API|AUTH|BEARER|DB|GH|GIT(HUB|LAB)?|HF|HUB|JUPYTER|REDIS|ROOT|SECRET|SESSION|SLACK|USER|VAULT)_"
)
PLAIN_WORDS = re.compile(r"[A-Za-z]?[a-z]{1,14}([ _-][A-Za-z]?[a-z]{1,14}){0,5}|\[[A-Za-z_]{1,20}\]")
POINTER = re.compile(r"[$/<{`~]|\./|arn:|projects/|Ref::|(file|s3|gs)://|(true|false|none|null|yes|no)$", re.IGNORECASE)
SHORTEST_SECRET = 6
ASSIGNMENT = re.compile(r"""(?<![\w-])(?:--)?([A-Za-z][\w-]{2,60})=["']?([^\s"']{1,200})""")


def _secret_under(name: str, text: str) -> str | None:
    """What a named value seems to be. Messages say this and never quote the value."""
    words = re.sub(r"[^A-Z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    named = SECRET_NAME.search(words) and not HARMLESS_NAME.search(words)
    if named and AMBIGUOUS_NAME.search(words) and not CREDENTIAL_NAME.search(words) and PLAIN_WORDS.fullmatch(text):
        named = False
    if named and len(text) >= SHORTEST_SECRET and not POINTER.match(text):
        return "what its name says is a secret"
    return next((what for what, pattern in PATTERNS.items() if pattern.search(text)), None)


def _secret_in(script: str) -> str | None:
    assigned = (name for name, text in ASSIGNMENT.findall(script) if _secret_under(name, text))
    return _secret_under("", script) or next((f"a value for {name}" for name in assigned), None)


@rule(CONTAINERS)
def variables_hold_no_secrets(container: Container) -> Iterator[str]:
    """Anyone who may describe a job can read its variables, even those that Pulumi's state keeps encrypted."""
    instead = "valueFrom.secretKeyRef" if container.in_pod else "`secrets`, from Secrets Manager or SSM"
    for variable in container.variables:
        with separately():
            name = variable["name"].text()
            if what := _secret_under(name, variable["value"].text()):
                yield f"The variable {name[:80]} holds {what} in plain text. Pass it through {instead}."


@rule(CONTAINERS)
def commands_hold_no_secrets(container: Container) -> Iterator[str]:
    """A command shows in the job's description, in its events and in the host's process list."""
    line = " ".join(word.text() for word in container.words)
    if what := _secret_in(re.sub(r"(?<!\S)(--[\w-]{1,60}) (?!-)", r"\1=", line)):
        yield f"The command of {container.spec.path} holds {what}. Pass it in a variable that refers to a secret."


@rule(BOOT_SCRIPTS)
def boot_scripts_hold_no_secrets(script: Value) -> Iterator[str]:
    """Every process on a host can read its user data, and so can anyone who may describe the host."""
    if what := _secret_in(script.decoded()):
        yield f"{script.path} holds {what}. Have the script fetch it from a secret store at boot."


@rule(resources("kubernetes.ConfigMap"))
def config_maps_hold_no_secrets(config_map: Resource) -> Iterator[str]:
    """Roles that are kept from Secrets can usually read ConfigMaps."""
    for key, value in config_map["data"].entries().items():
        with separately():
            if what := _secret_under(key, value.text()):
                yield f"{value.path} holds {what}. Put it in a Secret."


@rule(resources("aws.ssm.Parameter"))
def secret_parameters_are_secure_strings(parameter: Resource) -> Iterator[str]:
    """A parameter of any other type is stored and shown in the clear."""
    if parameter["type"].text() != "SecureString":
        value = parameter.inputs.first("value", "insecureValue")
        if what := _secret_under(parameter["name"].text(parameter.name), value.text()):
            yield f"The parameter holds {what}. Set type to SecureString."
