"""Says in words who gains or loses access."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpuyard.errors import counted
from gpuyard.properties import UNKNOWN
from yard.deploy.engine.results import StackResult, Status
from yard.deploy.report import grants
from yard.deploy.report.grants import ANYONE, Grant
from yard.deploy.report.parts import Code, Entry

MOST_NAMED = 8
ACCOUNT = re.compile(r"(?:arn:aws[a-z-]*:(?:iam|sts)::)?([0-9]{12})(?::.*)?")
# Outsiders come first, then people, and then the roles and services that run things.
PUBLIC, FOREIGN, PERSON, MACHINE = range(4)


def changes(stacks: Iterable[StackResult], account: str | None) -> list[Entry]:
    """Lists who gains or loses what, outsiders first. `account` is the environment's own on AWS."""
    found = [line for stack in stacks if stack.status is not Status.SKIPPED for line in _lines(stack, account)]
    return [entry for _, entry in sorted(found, key=lambda line: line[0])]


def _lines(stack: StackResult, account: str | None) -> Iterator[tuple[int, Entry]]:
    before = {grant for step in stack.steps for grant in grants.of(step, step.before)}
    after = {grant for step in stack.steps for grant in grants.of(step, step.after)}
    # Of a role that comes or goes whole, an outline is enough: its services, and who may assume it.
    whole = {
        f"role {step.inputs.get('name')}" for step in stack.steps if step.kind == "aws.iam.Role" and step.op != "update"
    }
    for changed, is_new in ((after - before, True), (before - after, False)):
        places = defaultdict[tuple[str, bool, str, str], list[str]](list)
        outlines = defaultdict[str, list[Grant]](list)
        for grant in sorted(changed):
            if grant.who in whole and grant.is_denial:
                continue
            if grant.who in whole and grant.where and not grant.what.endswith("*"):
                outlines[grant.who].append(grant)
            elif not (grant.where in whole and grant.who.endswith(".amazonaws.com")):
                places[grant.who, grant.is_denial, grant.when, grant.where].append(grant.what)
        alike = defaultdict[tuple[str, bool, str, tuple[str, ...]], list[str]](list)
        for (who, is_denial, when, where), whats in places.items():
            alike[who, is_denial, when, tuple(whats)].append(where)
        for (who, is_denial, when, listed), wheres in alike.items():
            rank = MACHINE if is_denial and is_new else _rank(who, when, account)
            subject = (Code(stack.project), ": ", _code(who), ", of another AWS account," if rank == FOREIGN else "")
            limit = (" when ", _code(when)) if when else ()
            yield rank, (*subject, *_predicate(listed, wheres, is_denial=is_denial, is_new=is_new), *limit, ".")
        for who, held in outlines.items():
            services = sorted({grant.what.partition(":")[0] for grant in held})
            what = f" {'gains' if is_new else 'loses'} {counted(len({grant.what for grant in held}), 'action')} in "
            yield MACHINE, (Code(stack.project), ": ", _code(who), what, Code(", ".join(services)), ".")


def _rank(who: str, when: str, account: str | None) -> int:
    if who == ANYONE:
        return PERSON if when else PUBLIC
    if arn := ACCOUNT.fullmatch(who):
        return FOREIGN if arn[1] != account else MACHINE if ":role/aws-service-role/" in who else PERSON
    return PERSON if who.startswith(("user:", "group:", "domain:", "principal")) or who[:1].isdigit() else MACHINE


def _predicate(whats: Sequence[str], wheres: Sequence[str], *, is_denial: bool, is_new: bool) -> Entry:
    if not is_denial and all(what.startswith("sts:AssumeRole") for what in whats) and all(wheres):
        return f" may {'now' if is_new else 'no longer'} assume ", *_few(wheres)
    verb = ("is now denied" if is_new else "is no longer denied") if is_denial else "gains" if is_new else "loses"
    return f" {verb} ", *_few(whats), *((" on ", *_few(wheres)) if any(wheres) else ())


def _few(names: Sequence[str]) -> Entry:
    # A wildcard grants the most, so it is never among those left out.
    listed = sorted(filter(None, names), key=lambda name: not name.endswith("*"))
    more = len(listed) - MOST_NAMED
    return _code(", ".join(listed[:MOST_NAMED])), f" and {more} more" if more > 0 else ""


def _code(text: str) -> Code:
    return Code(text.replace(UNKNOWN, "(known after deployment)"))
