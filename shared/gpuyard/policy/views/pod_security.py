"""What Kubernetes' Pod Security levels are made of."""

from gpuyard.policy.resources.values import Value

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
BASELINE_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)


def effective(container: Value, pod: Value, key: str) -> Value:
    """A container's security setting, or else its pod's."""
    own = container["securityContext"][key]
    return own if own.given else pod["securityContext"][key]
