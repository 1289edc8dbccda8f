"""The steps of the workflows. Each runs the `yard` command that a person would, with a role's credentials."""

import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import InvalidSettings, Refusal
from gpuyard.settings import layout
from yard.deploy.github import access
from yard.output.console import remark
from yard.repo import Repo, check

YARD = (sys.executable, "-m", "yard")


@dataclass(frozen=True)
class Workflow:
    repo: Repo
    variables: Mapping[str, str]

    def environments(self, only: str = "", approvals: str = "") -> list[str]:
        """Lists the environments that are set up for this repository, protected ones last."""
        if _approved(approvals) and not only:
            raise Refusal("A destructive step is approved in one environment. Name it.")
        ready = []
        for name in [only] if only else layout.environment_names(self.repo.root):
            checked = check.sound(self.repo, name)
            if obstacle := access.obstacle(checked, self.variables):
                if only:
                    raise _not_set_up(name, obstacle)
                remark(f"{name} is left out: {obstacle}.")
            elif why := self._held_back(checked):
                remark(why)
                self.append("GITHUB_STEP_SUMMARY", why)
            else:
                ready.append((checked.environment.protect, name))
        return [name for _, name in sorted(ready)]

    def preview(self, base: str, folder: Path, *, untrusted: bool) -> int:
        """Previews every environment, whatever becomes of the others, and leaves a report for each in `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        failed = False
        for name in layout.environment_names(self.repo.root):
            report = folder / f"{name}.md"
            report.unlink(missing_ok=True)
            try:
                status = self._preview(name, [f"--changed={base}", f"--markdown={report.absolute()}"], untrusted)
            except Refusal as refusal:
                remark(str(refusal))
                status = 1
            if not report.exists():
                # Otherwise the comment would go on showing an earlier commit's verdict.
                report.write_text(f"## `{name}`: the preview failed\n\nThe run's log says why.\n", encoding="utf-8")
                status = 1
            self.append("GITHUB_STEP_SUMMARY", report.read_text(encoding="utf-8") + "\n")
            failed |= status != 0
        return int(failed)

    def deploy(self, name: str, approvals: str) -> int:
        if why := self._held_back(check.sound(self.repo, name)):
            raise Refusal(why)
        allowed = [f"--allow-destroy={each}" for each in _approved(approvals)]
        return self._as("deploy", name, ["up", name, "--yes", *allowed])

    def drift(self, name: str) -> int:
        return self._as("preview", name, ["drift", name])

    def append(self, variable: str, text: str) -> None:
        """Appends a line to one of the files through which a step talks to the runner."""
        if path := self.variables.get(variable):
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(text + "\n")

    def _held_back(self, checked: check.Checked) -> str | None:
        """Says why a push may not deploy this environment. Most private repositories can't require reviewers."""
        if self.variables.get("GITHUB_EVENT_NAME") != "push" or checked.environment.is_deployed_on_push:
            return None
        return (
            f"A push doesn't deploy {checked.stack}. Run `gh workflow run deploy.yml -f environment={checked.stack}`, "
            f"or set `deployOnPush: true` in {layout.environment_file(checked.environment_name)}."
        )

    def _preview(self, name: str, options: list[str], untrusted: bool) -> int:
        try:
            checked = check.sound(self.repo, name)
        except InvalidSettings:
            # It stops at the same settings before it needs credentials, and its report shows them.
            return self._yard(["preview", name, *options], {})
        obstacle = access.obstacle(checked, self.variables)
        if not obstacle and (untrusted or not access.has_token(self.variables)):
            obstacle = "this pull request gets no credentials"
        if obstacle:
            remark(f"{name} is previewed in the sandbox: {obstacle}.")
            return self._yard(["preview", name, *options, "--sandbox"], {})
        return self._as("preview", name, ["preview", name, *options])

    def _as(self, purpose: access.Purpose, name: str, arguments: list[str]) -> int:
        checked = check.sound(self.repo, name)
        declared = checked.ci_access
        if (obstacle := access.obstacle(checked, self.variables)) or declared is None:
            raise _not_set_up(name, obstacle)
        with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder:
            return self._yard(arguments, access.sign_in(checked, declared, purpose, self.variables, Path(folder)))

    def _yard(self, arguments: Sequence[str], credentials: Mapping[str, str]) -> int:
        remark(f"$ yard {shlex.join(arguments)}")
        variables = {**self.variables, **credentials}
        with subprocess.Popen(
            [*YARD, *arguments], cwd=self.repo.root, env=variables, stdin=subprocess.DEVNULL
        ) as child:
            while True:
                try:
                    return child.wait()
                except KeyboardInterrupt:
                    # A cancelled run signals only this process, and Pulumi needs time to release its lock.
                    child.send_signal(signal.SIGINT)
                    child.wait()
                    raise


def _approved(text: str) -> list[str]:
    try:
        return [name for word in shlex.split(text) if (name := word.strip(","))]
    except ValueError:
        raise Refusal("A quote among the approvals isn't closed. Write PROJECT/NAME, with spaces between.") from None


def _not_set_up(name: str, obstacle: str | None) -> Refusal:
    return Refusal(f"{name} isn't set up for CI: {obstacle}. docs/first-deploy.md has the steps.")
