# A pod that only holds the volume of clusters/kuberay-rayjob.yaml, so that `kubectl cp` can read the runs.
# One node at a time can mount the volume: on another node, this pod waits until the job's head is gone.
apiVersion: v1
kind: Pod
metadata:
  name: orchestrator-results
spec:
  restartPolicy: Never
  containers:
    - name: results
      image: busybox
      command: [sleep, "3600"]
      volumeMounts:
        - {name: runs, mountPath: /runs, readOnly: true}
  volumes:
    - {name: runs, persistentVolumeClaim: {claimName: orchestrator-runs}}
