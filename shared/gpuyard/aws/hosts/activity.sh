#!/bin/bash
# Sourced by the agents of fleets and training hosts.
STATE=${GPUYARD_STATE:-/run/gpuyard}

is_busy() {
  [ -e "$STATE/busy" ] && return
  nvidia-smi --query-compute-apps=pid --format=csv,noheader 2>/dev/null | grep -E "^[0-9]" >/dev/null && return
  pgrep -f ssm-session-worker >/dev/null && return
  # Half a core over five minutes: a data loader or a download, but not the system's own upkeep.
  awk '{ exit !($2 >= 0.5) }' "${GPUYARD_LOAD:-/proc/loadavg}"
}
