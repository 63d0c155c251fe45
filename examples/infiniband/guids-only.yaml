# One partition for all: the controller gives a GUID, and needs no subnet manager.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: ib-guids
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/ib
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "ib-guids",
      "type": "ib-sriov",
      "ibKubernetesEnabled": true,
      "link_state": "enable",
      "ipam": {"type": "whereabouts", "range": "192.0.2.0/24"}
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: ib-guids
  annotations:
    k8s.v1.cni.cncf.io/networks: ib-guids
spec:
  containers:
  - name: main
    image: debian:stable-slim
    command: [sleep, infinity]
    resources:
      limits:
        example.com/ib: 1
