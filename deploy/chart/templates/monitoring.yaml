{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "verbena.metadata" (list $ "verbena") | nindent 2 }}
  {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/part-of: verbena}
  podMetricsEndpoints:
  - port: metrics
    # A rail's metrics name the pods that use it, which must not give way to the agent's own.
    honorLabels: true
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
  {{- if include "verbena.handsOver" . }}
  # The agent's pods list no port.
  - honorLabels: true
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: agent, action: keep}
    - sourceLabels: [__meta_kubernetes_pod_ip]
      regex: ([^:]+)
      replacement: $1:{{ int .Values.agent.metricsPort }}
      targetLabel: __address__
    - sourceLabels: [__meta_kubernetes_pod_ip]
      regex: (.*:.*)
      replacement: "[$1]:{{ int .Values.agent.metricsPort }}"
      targetLabel: __address__
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
  {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "verbena.metadata" (list $ "verbena") | nindent 2 }}
  {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "verbena.metadata" (list $ "verbena-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  verbena.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
