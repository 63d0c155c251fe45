apiVersion: v2
name: verbena
description: RDMA, SR-IOV and InfiniBand networking for Kubernetes
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
