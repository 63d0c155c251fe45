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
  # List claims' interfaces in their pods' network-status, as whereabouts needs. The agent may then
  # patch that annotation on its own node's pods.
  networkStatus: false
  # Serve claims that are reserved for a PodGroup. The agent may then list pods.
  podGroups: false

ipam:
  # Let agents take blocks of addresses for verbena-ipam. They may then list this namespace's
  # ConfigMaps, and create one there for each of their own blocks.
  enabled: false

# The Jobs that check the pools before an install or upgrade, and clean the nodes on uninstall.
# auto: only where Helm sees the cluster, so not under `helm template`. Or: always, never.
hooks: auto
# Grant the privileged SCC to the pods that need it, and let OpenShift choose the others' user.
openshift: false
# On GKE: how many pods of the system-*-critical classes the namespace may have. 0 makes no quota.
criticalPodsQuota: 0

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
  # Create VFs, and set MTUs and link states, as the config's `adapters` declare.
  manageAdapters: false
  # Let agents read nodes' labels. A config with a nodeSelector gets that right by itself, unless
  # Helm cannot read it, as a ConfigMap's under `helm template`.
  nodeLabels: false
  # Record an Event on the node and on the pods of a rail that is down or degraded. The agent may
  # then create Events.
  events: false
  # Replace the sriov, ib-sriov, rdma and ipoib plugins, and add verbena-ipam. The old ones are
  # kept for uninstalling.
  installCni: true
  cniBinDir: /opt/cni/bin
  # Kubelet's --root-dir. Default: /var/lib/kubelet
  kubeletDir: ""
  # Where the program for CDI hooks is kept; it must allow exec. Default: /var/lib/verbena/bin
  shimDir: ""
  # What the agent takes for the host's root. Another folder is for a simulated host.
  hostRoot: /
  # On the node's own address
  metricsPort: 9464
  priorityClassName: system-node-critical
  # In a rollout, start the new agent beside the old one, so that kubelet is hardly ever without
  # one. Each node needs room for a second pod, or the scheduler preempts another to make it.
  handOver: true
  # How many nodes a rollout changes at a time
  maxUnavailable: 1
  podAnnotations: {}
  # Keys to add to the containers' securityContext, or to replace there
  securityContext: {}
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
  # Give DRA claims GUIDs and partitions too. The controller may then write claims' status.
  claims: false
  # Place the pods of jobs that opt in together, on the same rails. This runs the controller even
  # without `enabled`, and then without GUIDs. It may create and delete those pods' claims.
  placement: false
  # Private GKE clusters reach only 443 and 10250.
  webhookPort: 9443
  # For a control plane that cannot reach pods' addresses, such as EKS's with an overlay
  hostNetwork: false
  # Default: 9464, or 9465 with hostNetwork
  metricsPort:
  # The namespaces whose pods are checked. A pod in any other can bring any GUID.
  namespaceSelector: {}
  # Names of networks that are not InfiniBand, in any namespace; * stands for any text. A pod that
  # selects only these, and passes them no arguments, is admitted even while the controller is down.
  ethernetNetworks: []
  extraArgs: []
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  # As the agent's. The hooks' Jobs get it too, and the tolerations.
  securityContext: {}
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}

# With the backend opensm: a writer on each node that has these labels, for an opensm on that host.
# With none, run `verbena opensm-writer` yourself, as the service account verbena-opensm-writer.
opensmWriter:
  nodeSelector: {}
  partitionsFile: /etc/opensm/partitions.conf
  # Seconds between two signals to opensm, each of which starts a heavy sweep. Default: 0.2
  leastInterval:
  securityContext: {}
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

monitoring:
  # These two need the Prometheus operator. Without it, load files/alerts.yaml yourself.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar
  dashboard: false
  # Read the counters of the ports and of the devices that pods hold. Links are judged either way.
  counters: true
  # Name pods and their namespaces in the rails' metrics. Whoever reaches a node's metrics port can
  # then read those names.
  podLabels: false
  labels: {}
