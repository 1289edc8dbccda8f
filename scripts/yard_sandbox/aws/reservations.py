"""EC2's capacity reservations, which moto lacks. Only stand-ins exist, and none can be bought."""

from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from moto.core.responses import ActionResult
from moto.core.utils import utcnow
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response
from moto.utilities.utils import get_partition

from gpuyard.aws.hosts.reservations import BLOCK_MARKET
from gpuyard.settings.external_ids import ExternalId
from yard_sandbox.aws.patches import added_to

HOSTS = 64
"""The size of each stand-in, which is the most that one Capacity Block holds."""
BLOCK_DAYS = 14

_HELD: dict[tuple[str, str], dict[str, dict[str, Any]]] = defaultdict(dict)


def hold(account: str, region: str, thing: ExternalId) -> None:
    start = _HELD[account, region].get(thing.id, {}).get("StartDate") or utcnow().replace(microsecond=0)
    _HELD[account, region][thing.id] = {
        "CapacityReservationId": thing.id,
        "CapacityReservationArn": f"arn:{get_partition(region)}:ec2:{region}:{account}:capacity-reservation/{thing.id}",
        "OwnerId": account,
        "ReservationType": BLOCK_MARKET if thing.is_block else "default",
        "InstanceType": thing.instance_type or "p5.48xlarge",
        "InstancePlatform": "Linux/UNIX",
        "InstanceMatchCriteria": "targeted",
        "Tenancy": "default",
        "AvailabilityZone": thing.zone,
        "TotalInstanceCount": HOSTS,
        "AvailableInstanceCount": HOSTS,
        "State": "active",
        "CreateDate": start,
        "StartDate": start,
        "EndDateType": "limited" if thing.is_block else "unlimited",
        "EndDate": start + timedelta(days=BLOCK_DAYS) if thing.is_block else None,
    }


@added_to(EC2Response)
def describe_capacity_reservations(self: Any) -> Any:
    held, asked = _HELD[self.current_account, self.region], self._get_param("CapacityReservationIds", [])
    for each in (each for each in asked if each not in held):
        raise EC2ClientError("InvalidCapacityReservationId.NotFound", f"The capacity reservation {each} is unknown.")
    return ActionResult({"CapacityReservations": [held[each] for each in asked or held]})


def admit(request: Any, launch: dict[str, Any], zones: Collection[str]) -> None:
    """Refuses what EC2 refuses of a launch into a reservation. `launch` is a request's or a template's data."""
    target = (launch.get("CapacityReservationSpecification") or {}).get("CapacityReservationTarget") or {}
    as_block = (launch.get("InstanceMarketOptions") or {}).get("MarketType") == BLOCK_MARKET
    held = _HELD[request.current_account, request.region].get(target.get("CapacityReservationId", ""))
    if as_block != (held is not None and held["ReservationType"] == BLOCK_MARKET):
        raise EC2ClientError("InvalidParameterValue", "The market type (purchasing) option is not valid.")
    if held and (launch.get("InstanceType") != held["InstanceType"] or set(zones) - {held["AvailabilityZone"]}):
        raise EC2ClientError("InvalidParameterValue", "The Capacity Reservation's attributes do not match the request.")
