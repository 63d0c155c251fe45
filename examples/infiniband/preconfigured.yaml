# No controller: the pod uses the GUID that its VF already has.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: ib-plain
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/ib
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "ib-plain",
      "type": "ib-sriov",
      "link_state": "enable",
      "ipam": {"type": "whereabouts", "range": "192.0.2.0/24"}
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: ib-plain
  annotations:
    k8s.v1.cni.cncf.io/networks: ib-plain
spec:
  containers:
  - name: main
    image: debian:stable-slim
    command: [sleep, infinity]
    resources:
      limits:
        example.com/ib: 1
