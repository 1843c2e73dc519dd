#!/usr/bin/env bash
# Starts a Kubernetes job on GPU nodes.
#   IMAGE=IMAGE CLAIM=CLAIM launch/kubernetes.sh [--dry-run] [COMMAND] --config=imdb --workdir=run
# IMAGE is built from launch/Dockerfile. CLAIM is a volume claim, which becomes the working directory
# and holds the caches; with several hosts it must be ReadWriteMany. HOSTS and GPUS (on each host)
# default to 1, and NAME to a new name each time. An evicted pod saves its work, and its successor
# resumes. For a gated model, HF_SECRET names a secret that holds the token:
#   kubectl create secret generic SECRET --from-literal=HF_TOKEN="$HF_TOKEN"
set -euo pipefail

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
read_arguments "$@"
need IMAGE CLAIM

name="${NAME:-hiconcept-$(date +%m%d-%H%M%S)-$RANDOM}" hosts="${HOSTS:-1}" token=""
if [[ -n "${HF_SECRET:-}" ]]; then
  # By reference, since anyone who may list jobs can read a manifest.
  token="- {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: \"$HF_SECRET\", key: HF_TOKEN}}}"
fi
if ((hosts > 1)); then
  arguments+=(--config.hosts.join=true --config.hosts.count="$hosts")
  arguments+=(--config.hosts.coordinator="$name-0.$name:8476")
fi
# From these two, status 1 is a verdict. From the others it is a crash, which a new pod may not meet.
final=2
[[ ! "${arguments[0]}" =~ ^(check|repair)$ ]] || final="1, 2"
as_json="$("${PYTHON:-python3}" -c 'import json, sys; print(json.dumps(sys.argv[1:]))' "${arguments[@]}")"

manifest() {
  cat <<EOF
apiVersion: v1
kind: Service
metadata: {name: "$name"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: "$name"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: "$name"}
spec:
  completionMode: Indexed
  completions: $hosts
  parallelism: $hosts
  backoffLimit: $((6 * hosts))
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [$final]}}
      - {action: Ignore, onExitCodes: {operator: In, values: [143]}}
  template:
    spec:
      subdomain: "$name"
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: hiconcept
          image: "$IMAGE"
          command: [hiconcept]
          args: $as_json
          workingDir: /data
          env:
            - {name: HICONCEPT_CACHE_DIR, value: /data/cache}
            - {name: HF_HOME, value: /data/huggingface}
            # Where GKE mounts the driver's libraries.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            $token
          resources: {limits: {nvidia.com/gpu: ${GPUS:-1}}}
          volumeMounts: [{name: data, mountPath: /data}, {name: shm, mountPath: /dev/shm}]
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: "$CLAIM"}}
        # NCCL needs more shared memory than a container's 64 MB.
        - {name: shm, emptyDir: {medium: Memory}}
EOF
}

if ((dry_run)); then manifest; else manifest | kubectl apply --filename=-; fi
