#!/usr/bin/env bash
# Starts a Kubernetes job on GPU nodes.
#   IMAGE=IMAGE CLAIM=CLAIM launch/kubernetes.sh [--dry-run] [COMMAND] --config=imdb --workdir=run
# IMAGE is built from launch/Dockerfile. CLAIM is a volume claim, which becomes the working directory
# and holds the caches; with several hosts it must be ReadWriteMany. NAME defaults to hiconcept, and
# HOSTS and GPUS (on each host) to 1. An evicted pod saves its work, and its successor resumes.
set -euo pipefail

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
read_arguments "$@"
need IMAGE CLAIM

name="${NAME:-hiconcept}" hosts="${HOSTS:-1}"
if ((hosts > 1)); then
  arguments+=(--config.hosts.join=true --config.hosts.count="$hosts")
  arguments+=(--config.hosts.coordinator="$name-0.$name:8476")
fi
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
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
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
          resources: {limits: {nvidia.com/gpu: ${GPUS:-1}}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: "$CLAIM"}}]
EOF
}

if ((dry_run)); then manifest; else manifest | kubectl apply --filename=-; fi
