# Runs `rdmabench monitor` on every node, with metrics on port 9518. Change the image and the RDMA resource, and add
# a nodeSelector and tolerations if only some nodes have cards. alerts.yml has the rules for Prometheus.
#
#   kubectl create secret generic rdmabench --from-literal=token="$(head -c 32 /dev/urandom | base64)"
#   kubectl apply -f monitor.yaml

# Its name resolves to the address of every pod.
apiVersion: v1
kind: Service
metadata:
  name: rdmabench-monitor
spec:
  clusterIP: None
  # A node that fails must stay listed, or nobody would report it.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rdmabench-monitor
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmabench-monitor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmabench-monitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmabench-monitor
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9518"
    spec:
      # RoCE's GIDs belong to the node's interfaces, and a peer then keeps its address when its pod is replaced.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      volumes:
        - name: peers
          emptyDir: {}
      containers:
        - name: rdmabench
          image: rdmabench:0.3.0
          env:
            # Monitors admit only those that know it.
            - name: RDMABENCH_TOKEN
              valueFrom:
                secretKeyRef:
                  name: rdmabench
                  key: token
          volumeMounts:
            - name: peers
              mountPath: /run/rdmabench
          workingDir: /run/rdmabench
          command:
            - sh
            - -c
            - |
              # Succeeds if the list changed. A failed lookup leaves it alone.
              update() {
                getent ahosts rdmabench-monitor | cut -d' ' -f1 | sort -u >peers.new
                [ -s peers.new ] && ! cmp -s peers.new peers && mv peers.new peers
              }
              touch peers
              update
              # By exec, the monitor gets this shell's process id, and so the pod's SIGTERM.
              read -r monitor _ </proc/self/stat
              while sleep 15 && kill -0 "$monitor"; do update && kill -HUP "$monitor"; done &
              exec rdmabench monitor --peers @peers --prometheus :9518
          ports:
            - name: peers
              containerPort: 18516
            - name: metrics
              containerPort: 9518
          resources:
            # A CPU limit would delay its answers, so there is none.
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              rdma/rdma_shared_device_a: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # Lifts the limit on registered memory.
              add: [IPC_LOCK]
