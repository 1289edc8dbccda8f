#!/bin/bash
# Reads lines of: share NAME TYPE SOURCE OPTIONS ro|rw PATH /FOLDER. It fails unless all are mounted.
set -uo pipefail
root=${GPUYARD_ROOT:-}

# Whatever is written while the file system is away would land on the boot disk, hidden and soon lost.
seal() {
  mkdir -p "$1" && { chattr +i "$1" 2>/dev/null || true; }
}

share() {
  local whole=$root/mnt/gpuyard/$name path=$root$path package=amazon-efs-utils
  [ "$path" = "$root-" ] || mountpoint -q "$path" || seal "$path" || return
  if ! mountpoint -q "$whole"; then
    [ "$type" = efs ] || package=lustre-client
    command -v "mount.$type" >/dev/null || dnf install -y "$package" || return
    seal "$whole" && timeout 120 mount -t "$type" -o "$options" "$source" "$whole" || return
  fi
  # A new Lustre and new folders belong to root, and work runs as any user.
  if [ "$mode" = rw ] && { [ ! -d "$whole$folder" ] || [ "$type$folder" = lustre/ ]; }; then
    mkdir -p "$whole$folder" && chmod 1777 "$whole$folder" || return
  fi
  [ "$path" != "$root-" ] || return 0
  mountpoint -q "$path" || mount --bind "$whole$folder" "$path" || return
  mount -o "remount,bind,$mode" "$path"
}

status=0
while IFS=' ' read -r order name type source options mode path folder; do
  [ "$order" != share ] || share </dev/null || {
    echo "gpuyard: the file system $name could not be mounted." >&2
    status=1
  }
done
exit "$status"
