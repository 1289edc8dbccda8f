"""A running Terraform provider, spoken to as Terraform's core does."""

import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import msgpack
from tf.gen import tfplugin_pb2 as wire  # type: ignore[import-untyped]

from gpuyard.properties import UNKNOWN, Object
from gpuyard.properties.paths import Path as PropertyPath
from yard_sandbox.bridge.shapes import BridgeError, Shape, proposed
from yard_sandbox.containers.ledger import Ledger

HANDSHAKE = {
    "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
    "PLUGIN_PROTOCOL_VERSIONS": "5",
}
# Without these, a provider formats a log line for every step of every call.
QUIET = dict.fromkeys(("TF_LOG_SDK", "TF_LOG_SDK_PROTO", "TF_LOG_PROVIDER_AWS", "TF_LOG_PROVIDER_GOOGLE"), "off")
CORE_VERSION = "1.9.0"


@dataclass(frozen=True)
class State:
    values: Object
    private: bytes = b""


@dataclass(frozen=True)
class Plan:
    prior: State | None
    config: Object
    planned: State
    replacing: list[PropertyPath]
    loose: bool
    """Whether the resource uses Terraform's older SDK, which doesn't tell null from zero."""


@dataclass(frozen=True)
class Complaint:
    path: PropertyPath
    text: str


class HalfMade(BridgeError):
    """A creation failed after the resource came to exist, so the engine must remember it."""

    def __init__(self, message: str, state: State) -> None:
        super().__init__(message)
        self.state = state


class Terraform:
    """One provider's process. Protocol 6's messages serve for protocol 5, whose fields have the same numbers."""

    def __init__(self, program: Path, variables: Mapping[str, str], ledger: Ledger) -> None:
        self._ledger = ledger
        self._process = subprocess.Popen(
            [program], env={**variables, **HANDSHAKE, **QUIET}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        ledger.remember(self._process.pid)
        assert self._process.stdout
        greeting = self._process.stdout.readline().decode().split("|")
        if len(greeting) < 5:
            self.stop()
            raise BridgeError(f"{program} did not start. Run it by hand to see why.")
        options = [("grpc.max_receive_message_length", -1), ("grpc.default_authority", "localhost")]
        self._channel = grpc.insecure_channel(f"unix:{greeting[3]}", options=[*options, ("grpc.enable_http_proxy", 0)])

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._ledger.forget(self._process.pid)

    def schema(self) -> Any:
        return self._call("GetSchema", wire.GetProviderSchema)

    def configure(self, config: Object) -> None:
        _check(self._call("Configure", wire.ConfigureProvider, terraform_version=CORE_VERSION, config=_pack(config)))

    def validate(self, kind: str, config: Object, *, data_source: bool = False) -> list[Complaint]:
        method = "ValidateDataSourceConfig" if data_source else "ValidateResourceTypeConfig"
        return _complaints(self._call(method, wire.ValidateResourceConfig, type_name=kind, config=_pack(config)))

    def plan(self, kind: str, shape: Shape, prior: State | None, config: Object) -> Plan:
        before = prior.values if prior else None
        answer = self._call(
            "PlanResourceChange",
            wire.PlanResourceChange,
            type_name=kind,
            prior_state=_pack(before),
            proposed_new_state=_pack(proposed(shape, before, config)),
            config=_pack(config),
            prior_private=prior.private if prior else b"",
        )
        _check(answer)
        planned = State(_unpack(answer.planned_state), answer.planned_private)
        return Plan(prior, config, planned, [*map(_path, answer.requires_replace)], answer.legacy_type_system)

    def apply(self, kind: str, plan: Plan) -> State:
        answer = self._change(kind, plan.prior, plan.planned.values, plan.config, plan.planned.private)
        state = State(_unpack(answer.new_state), answer.private)
        try:
            _check(answer)
        except BridgeError as error:
            if state.values and not plan.prior:
                raise HalfMade(str(error), state) from None
            raise
        if not state.values:
            raise BridgeError(f"The {kind} was gone as soon as it was made.")
        return state

    def delete(self, kind: str, state: State) -> None:
        _check(self._change(kind, state, None, None, state.private))

    def read(self, kind: str, state: State) -> State | None:
        answer = self._call(
            "ReadResource", wire.ReadResource, type_name=kind, current_state=_pack(state.values), private=state.private
        )
        _check(answer)
        values = _unpack(answer.new_state)
        return State(values, answer.private) if values else None

    def find(self, kind: str, identifier: str) -> State | None:
        answer = self._call("ImportResourceState", wire.ImportResourceState, type_name=kind, id=identifier)
        _check(answer)
        found = next((each for each in answer.imported_resources if each.type_name == kind), None)
        return self.read(kind, State(_unpack(found.state), found.private)) if found else None

    def look_up(self, kind: str, config: Object) -> Object:
        answer = self._call("ReadDataSource", wire.ReadDataSource, type_name=kind, config=_pack(config))
        _check(answer)
        return dict(_unpack(answer.state) or {})

    def _change(self, kind: str, prior: State | None, planned: Any, config: Any, private: bytes) -> Any:
        return self._call(
            "ApplyResourceChange",
            wire.ApplyResourceChange,
            type_name=kind,
            prior_state=_pack(prior.values if prior else None),
            planned_state=_pack(planned),
            config=_pack(config),
            planned_private=private,
        )

    def _call(self, method: str, messages: Any, **fields: Any) -> Any:
        call = self._channel.unary_unary(
            f"/tfplugin5.Provider/{method}", messages.Request.SerializeToString, messages.Response.FromString
        )
        try:
            return call(messages.Request(**fields))
        except grpc.RpcError as error:
            raise BridgeError(f"The Terraform provider failed in {method}: {error.details()}") from None


def _pack(value: Any) -> Any:
    def marked(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: marked(each) for key, each in item.items()}
        if isinstance(item, list):
            return [marked(each) for each in item]
        return msgpack.ExtType(0, b"\0") if item == UNKNOWN else item

    return wire.DynamicValue(msgpack=msgpack.packb(marked(value)))


def _unpack(value: Any) -> Any:
    # Every extension type is an unknown, with or without hints about its value.
    return msgpack.unpackb(value.msgpack, ext_hook=lambda code, data: UNKNOWN) if value.msgpack else None


def _path(path: Any) -> PropertyPath:
    return tuple(getattr(step, selector) for step in path.steps if (selector := step.WhichOneof("selector")))


def _complaints(answer: Any) -> list[Complaint]:
    errors: Iterable[Any] = (each for each in answer.diagnostics if each.severity == wire.Diagnostic.ERROR)
    return [Complaint(_path(each.attribute), ": ".join(filter(None, (each.summary, each.detail)))) for each in errors]


def _check(answer: Any) -> None:
    if complaints := _complaints(answer):
        raise BridgeError("\n".join(each.text for each in complaints))
