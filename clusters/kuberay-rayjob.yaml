# Runs a suite as a RayJob under KubeRay. To start it: kubectl apply -f kuberay-rayjob.yaml
# For KubeRay 1.5.1 or later. Set the image, which clusters/Dockerfile builds, the nodes and the number of workers.
# clusters/kuberay-results.yaml gets the run folders off the volume afterwards.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: orchestrator-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orchestrator-cluster
data:
  # The names are Kubernetes' node names, so `failed-nodes` suits `kubectl cordon`.
  cluster.yaml: |
    nodes: gpu[001-004]
    device: cuda
    gpus_per_node: 8
    waive: [kernel_log]  # Only a privileged pod can read it. Xids still come from NVML.
---
# These three let a worker read its node's labels, which hold the topology. Set the namespace if it is not `default`.
# Where you may not create the last two, the job still runs, and says that it knows no topology.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: orchestrator-worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: orchestrator-read-nodes
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: orchestrator-read-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: orchestrator-read-nodes}
subjects:
  - {kind: ServiceAccount, name: orchestrator-worker, namespace: default}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: orchestrator
spec:
  entrypoint: python -m orchestrator run acceptance --cluster /config/cluster.yaml
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"  # The image's. Tokens need 2.52 or later.
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          securityContext: {fsGroup: 100}  # The group of the user in Ray's images, so that it can write /runs.
          containers:
            - name: head
              image: &image registry.example/orchestrator:latest
              env:
                - {name: ORCHESTRATOR_HOME, value: /runs}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
                - {name: config, mountPath: /config}
          volumes:
            - {name: runs, persistentVolumeClaim: {claimName: orchestrator-runs}}
            - {name: config, configMap: {name: orchestrator-cluster}}
    workerGroupSpecs:
      - groupName: gpu
        # KubeRay submits the job only once every worker is up: count just the nodes that can be scheduled.
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {labels-file: /labels/node.json}
        template:
          spec:
            serviceAccountName: orchestrator-worker
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            initContainers:
              - name: node-labels
                image: *image
                command: [python, -m, orchestrator.cli.kubernetes_labels, $(NODE_NAME), /labels/node.json]
                env:
                  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                resources:
                  requests: {cpu: 100m, memory: 256Mi}
                  limits: {memory: 256Mi}
                volumeMounts:
                  - {name: labels, mountPath: /labels}
            containers:
              - name: worker
                image: *image
                env:
                  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                  # KubeRay refuses `labels` in rayStartParams, and a group's own `labels` are the same on every pod.
                  - {name: RAY_OVERRIDE_LABELS, value: '{"node-name": "$(NODE_NAME)"}'}
                securityContext:
                  capabilities: {add: [IPC_LOCK]}  # RDMA pins memory.
                resources:
                  # All of a node's GPUs, so that one pod is one node. Add your RDMA device resource here.
                  requests: {cpu: "64", memory: 512Gi}
                  limits: {nvidia.com/gpu: 8, memory: 512Gi}
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
                  - {name: labels, mountPath: /labels}
            volumes:
              - {name: labels, emptyDir: {}}
              # NCCL, DataLoader workers and Ray's object store all need more than a pod's 64 MiB.
              - {name: shm, emptyDir: {medium: Memory}}
