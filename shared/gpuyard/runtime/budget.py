"""Keeps all deployed stacks together within the environment's budget. A policy would see only one stack."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pulumi

from gpuyard.contracts.base import COST_OUTPUT
from gpuyard.project import Context
from gpuyard.runtime.forecast import Forecast
from gpuyard.runtime.references import deployed_outputs
from gpuyard.settings import layout


def refusal(context: Context, forecast: Forecast) -> Iterator[str]:
    """Says why a stack would exceed the budget. One that doesn't grow passes, so that an excess can be undone."""
    budget, others = context.environment.budget, cache(lambda: dict(_other_stacks(context)))
    for key, field, limit, shown in (
        ("maxUsdPerHour", "max_usd_per_hour", budget.max_usd_per_hour, "${:,.2f} an hour".format),
        ("maxGpus", "max_gpus", budget.max_gpus, "{:g} GPUs".format),
    ):
        own = _amount(forecast.outputs, field)
        if limit is None or own <= _amount(forecast.state.outputs, field):
            continue
        shares = {context.project: own} | {name: _amount(outputs, field) for name, outputs in others().items()}
        if (total := sum(shares.values())) > limit:
            listed = ", ".join(f"{name} reaches {shown(amount)}" for name, amount in shares.items() if amount)
            yield (
                f"With every pool full the environment would reach {shown(total)}, over its budget of {shown(limit)}: "
                f"{listed}. Raise budget.{key} in {layout.environment_file(context.environment_name)}, or lower a "
                "ceiling. If that is another project's, deploy it first."
            )


def _other_stacks(context: Context) -> Iterator[tuple[str, dict[str, Any]]]:
    for manifest in sorted(context.root.glob("projects/*/Pulumi.yaml")):
        if (project := manifest.parent.name) != context.project:
            try:
                yield project, deployed_outputs(project, context.stack_name) or {}
            except Exception as error:
                pulumi.log.warn(f"{project} isn't counted against the budget, as its outputs can't be read: {error}")


def _amount(outputs: dict[str, Any], field: str) -> float:
    return float(cost.get(field, 0)) if isinstance(cost := outputs.get(COST_OUTPUT), dict) else 0
