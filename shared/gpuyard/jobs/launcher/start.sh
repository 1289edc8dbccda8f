#!/bin/sh
# The command of a container on AWS, with the job's own as its arguments. It turns Batch's variables into those of any
# backend and hands over to the launcher. Where the image has no Python for that, it runs the command itself.
export WORKER_INDEX="${AWS_BATCH_JOB_NODE_INDEX:-${AWS_BATCH_JOB_ARRAY_INDEX:-0}}"
run=${AWS_BATCH_JOB_ID:-0}
export GPUYARD_RUN="${run%%[:#]*}" GPUYARD_TIMEOUT_SECONDS="${GPUYARD_TIMEOUT:-0}"
left=${GPUYARD_RETRIES:-0}
nodes=${AWS_BATCH_JOB_NUM_NODES:-}

if [ -n "$nodes" ]; then
  # Batch tells the main node's address to every node but that one.
  main=${AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS:-$(hostname -i 2>/dev/null || uname -n)}
  # Ports follow from the run's id, so that no two runs want the same.
  port=$((20000 + 0x${GPUYARD_RUN%%-*} % 3000 * 3))
  export WORKER_COUNT="$nodes" PET_NNODES="$nodes" PET_NODE_RANK="$WORKER_INDEX" GPUYARD_LAUNCHER_PORT=$((port + 1))
  export MASTER_ADDR="${main%% *}" PET_MASTER_ADDR="${main%% *}" PET_MASTER_PORT="${PET_MASTER_PORT:-$port}"
  export MASTER_PORT="${MASTER_PORT:-$PET_MASTER_PORT}"
fi

if [ -n "${GPUYARD_BOOTSTRAP:-}" ] && python3 -Ic '(a:=1)' 2>/dev/null; then
  for pause in 0 1 4 9; do
    sleep $pause
    if GPUYARD_SOURCE=$(python3 -Ic "$GPUYARD_BOOTSTRAP"); then
      export GPUYARD_SOURCE
      exec python3 -Ic 'import os;exec(os.environ.pop("GPUYARD_SOURCE"))' "$@"
    fi
  done
fi
echo "gpuyard: no CHECKPOINT_DIR or --code: the launcher needs python3 (3.8 or later) and S3" >&2
[ -z "${GPUYARD_CODE:-}" ] || exit 1

[ "$left${GPUYARD_NOTICE:-}" != 0 ] || exec "$@"
[ "$left" -gt 0 ] && set -- timeout -k 30 "$GPUYARD_TIMEOUT" "$@"
notice=${GPUYARD_NOTICE:-/dev/null/none}
[ -n "${GPUYARD_NOTICE:-}" ] && (until [ -e "$notice" ]; do sleep 1 && kill -0 $$ || exit; done; kill $$) >&- 2>&- &
# A stop is passed on, so that the job can save, and is never retried here.
# It may come right after the job has started, when only $! knows the job.
# GNU's timeout leads a process group, and BusyBox's becomes the job itself.
trap 'kill -TERM "-$!" 2>/dev/null || kill "$!"; wait "$!"; [ -e "$notice" ] && exit 88; exit 143' TERM
while :; do
  "$@" &
  wait "$!" && exit 0
  status=$?
  # All nodes must start again together, which only Batch can do.
  [ -n "$nodes" ] && [ "${AWS_BATCH_JOB_ATTEMPT:-1}" -le "$left" ] && exit 88
  [ -z "$nodes" ] && [ "$left" -gt 0 ] || exit $((status == 88 ? 1 : status))
  echo "gpuyard: the command exited with code $status. Retries left: $left" >&2
  left=$((left - 1))
done
