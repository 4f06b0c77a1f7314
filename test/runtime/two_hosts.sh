#!/usr/bin/env bash
# two_hosts.sh MPIRUN ARGS: runs a job on two hosts of two slots each, which are network namespaces
# joined by a virtual cable. Start it in a network namespace of its own, which is the first host.
set -euo pipefail

if [[ -n ${SECOND_HOST_PID:-} ]]; then # mpirun calls this script in place of ssh.
  exec nsenter --target "$SECOND_HOST_PID" --net --uts sh -c "${*:2}"
fi

exec 3< <(unshare --net --uts sh -c 'hostname second; echo $$; exec sleep 300')
read -r SECOND_HOST_PID <&3
export SECOND_HOST_PID
trap 'kill "$SECOND_HOST_PID"' EXIT

ip link add cable type veth peer name cable netns "$SECOND_HOST_PID"
connect='ip link set lo up && ip link set cable up && ip address add dev cable'
sh -c "$connect 192.0.2.1/24"
nsenter --target "$SECOND_HOST_PID" --net sh -c "$connect 192.0.2.2/24"

"$1" --allow-run-as-root --host 192.0.2.1:2,192.0.2.2:2 --bind-to none \
  --prtemca plm_ssh_agent "$(readlink -f "$0")" --mca pml ob1 --mca btl self,sm,tcp "${@:2}"
