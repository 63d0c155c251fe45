image:
  # No image is published: build the Containerfile, and name yours here.
  repository: localhost/verbena
  # Default: the chart's appVersion
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The pools: a mapping with resourceList or configList, or a file's text by --set-file.
config:
# ConfigMaps that hold pools, each as [NAMESPACE/]NAME[:KEY]. One in the release's namespace is
# followed as it changes. One in another is copied, by each install and upgrade.
existingConfigMaps: []
# For exclusive pools that name none. It must be the old plugin's --resource-prefix.
resourcePrefix: intel.com

dra:
  # Pools with "api": "dra" get a DeviceClass, and the agent the rights that it needs for them.
  # Name here those that Helm cannot read, such as a ConfigMap's under `helm template`.
  resources: []
  # Keep those rights without any such pool, as long as claims are still held.
  enabled: false

logLevel: info
# For every container, such as KUBERNETES_SERVICE_HOST where there is no kube-proxy
extraEnv: []

agent:
  # all: every node but those labelled verbena.dev/agent=false
  # labelled: only those labelled verbena.dev/agent=true
  nodes: all
  nodeSelector: {}
  tolerations:
  - operator: Exists
  cdi: true
  isolate: true
  # Replace the sriov, ib-sriov, rdma and ipoib plugins. The old ones are kept for uninstalling.
  installCni: true
  cniBinDir: /opt/cni/bin
  # What the agent takes for the host's root. Another folder is for a simulated host.
  hostRoot: /
  # On the node's own address
  metricsPort: 9464
  priorityClassName: system-node-critical
  maxUnavailable: 1
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    # IPAM plugins count too, and up to 64 may run at once. A CPU limit would only delay pods.
    limits: {memory: 1Gi}

controller:
  enabled: false
  replicas: 2
  # none, ufm or opensm
  backend: none
  # A Secret with UFM_ADDRESS, UFM_USERNAME, UFM_PASSWORD and so on, as for ib-kubernetes
  ufmSecret: ""
  # Default: a range derived from the cluster's identity
  guidStart: ""
  guidEnd: ""
  # Which namespaces may use which PKeys: a file's text by --set-file, or a mapping such as
  # {namespaces: {training: ["0x21"]}}. Quote each PKey, or Helm would make it decimal.
  pkeyPolicy:
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}

# With the backend opensm: a writer on each node that has these labels, for an opensm on that host.
# With none, run `verbena opensm-writer` yourself, as the service account verbena-opensm-writer.
opensmWriter:
  nodeSelector: {}
  partitionsFile: /etc/opensm/partitions.conf
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

monitoring:
  # These two need the Prometheus operator. Without it, load files/alerts.yaml yourself.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar
  dashboard: false
  labels: {}
