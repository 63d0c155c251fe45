# Four pods, each with two VFs. All four get the same two rails, or none of them starts.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-vfs
spec:
  spec:
    devices:
      requests:
      - name: nic
        exactly: {deviceClassName: rdma-vf.example.com, count: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels:
        verbena.dev/placement: job
      annotations:
        verbena.dev/same: verbena.dev/rail
        verbena.dev/topology: example.com/leaf-switch
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: vfs, resourceClaimTemplateName: two-vfs}
      containers:
      - name: main
        image: busybox
        command: [sleep, "60"]
        resources:
          claims:
          - name: vfs
