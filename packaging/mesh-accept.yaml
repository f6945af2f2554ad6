# Runs `rdmabench mesh accept` on four nodes. Change the image, the RDMA resource, and each 4 marked "nodes".
#
#   kubectl create secret generic rdmabench --from-literal=token="$(head -c 32 /dev/urandom | base64)"
#   kubectl apply -f mesh-accept.yaml
#   kubectl logs -f -l job-name=rdmabench,batch.kubernetes.io/job-completion-index=0 --tail=-1

# Gives each pod the name rdmabench-INDEX.rdmabench.
apiVersion: v1
kind: Service
metadata:
  name: rdmabench
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: rdmabench
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rdmabench
spec:
  completionMode: Indexed
  completions: 4 # nodes
  parallelism: 4 # nodes
  # No pod is tried again, and one that fails does not end the others, so rank 0 can name it.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 1800
  template:
    spec:
      restartPolicy: Never
      subdomain: rdmabench
      # RoCE's GIDs belong to the node's interfaces, and the verdict then names nodes and not pods.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: rdmabench
      containers:
        - name: rdmabench
          image: rdmabench:0.3.0
          env:
            # Rank 0 admits only those that know it.
            - name: RDMABENCH_TOKEN
              valueFrom:
                secretKeyRef:
                  name: rdmabench
                  key: token
          args:
            - mesh
            - accept
            - --ranks=4 # nodes
            - --coordinator=rdmabench-0.rdmabench
            # Nodes pull the image at their own pace.
            - --join-timeout=5min
          resources:
            # A core for each rail. A CPU limit would throttle the polling threads, so there is none.
            requests:
              cpu: "8"
            limits:
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # Lifts the limit on registered memory.
              add: [IPC_LOCK]
