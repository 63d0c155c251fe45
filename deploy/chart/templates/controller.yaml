{{- $controller := .Values.controller }}
{{- if and $controller.claims (not $controller.enabled) }}
{{- fail "controller.claims needs controller.enabled, or pods with claims would wait for ever." }}
{{- end }}
{{- if include "verbena.hasController" . }}
{{- /* On a node's own address, the agent has 9464. */}}
{{- $metricsPort := $controller.metricsPort | default (ternary 9464 9465 (not $controller.hostNetwork)) | int }}
{{- $webhookPort := $controller.webhookPort | default 9443 | int }}
{{- if and $controller.enabled (eq $controller.backend "ufm") (not $controller.ufmSecret) }}
{{- fail "controller.backend is ufm, so controller.ufmSecret must name a Secret with UFM's address and credentials." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "verbena.metadata" (list $ "verbena-controller") | nindent 2 }}
spec:
  replicas: {{ int $controller.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: verbena-controller}
  strategy:
    {{- if $controller.hostNetwork }}
    # A further pod would need a further node with free ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels: {app.kubernetes.io/name: verbena-controller, app.kubernetes.io/part-of: verbena}
      annotations: {{ toJson $controller.podAnnotations }}
    spec:
      serviceAccountName: verbena-controller
      {{- if $controller.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- if .Values.openshift }}
      # The SCC that allows the host's network assigns no user.
      securityContext: {runAsUser: 65532, runAsGroup: 65532}
      {{- end }}
      {{- end }}
      priorityClassName: {{ toJson $controller.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson $controller.tolerations }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $controller.nodeSelector | toJson }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: verbena-controller}
      containers:
      - name: controller
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, controller]
        args:
        {{- if $controller.enabled }}
        - --backend={{ $controller.backend }}
        {{- else }}
        - --no-guids
        {{- end }}
        {{- if $controller.placement }}
        - --placement
        {{- end }}
        - --metrics-address=[$(POD_IP)]:{{ $metricsPort }}
        - --webhook-address=:{{ $webhookPort }}
        - --log-level={{ .Values.logLevel }}
        {{- if $controller.claims }}
        - --claims
        {{- end }}
        {{- with $controller.guidStart }}
        - --guid-start={{ . }}
        {{- end }}
        {{- with $controller.guidEnd }}
        - --guid-end={{ . }}
        {{- end }}
        {{- if and $controller.enabled $controller.pkeyPolicy }}
        - --policy=/etc/verbena/policy
        {{- end }}
        {{- range $controller.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        {{- include "verbena.env" (list $) | nindent 8 }}
        {{- with $controller.ufmSecret }}
        envFrom:
        - secretRef: {name: {{ toJson . }}}
        {{- end }}
        ports:
        - {name: webhook, containerPort: {{ $webhookPort }}}
        - {name: metrics, containerPort: {{ $metricsPort }}}
        {{- include "verbena.probes" "metrics" | nindent 8 }}
        # The API server may call for a moment after the pod has left the Service.
        lifecycle:
          preStop: {sleep: {seconds: 2}}
        {{- include "verbena.unprivileged" . | nindent 8 }}
        resources: {{ toJson $controller.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        {{- if $controller.pkeyPolicy }}
        volumeMounts:
        - {name: policy, mountPath: /etc/verbena, readOnly: true}
      volumes:
      - name: policy
        configMap: {name: verbena-policy}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "verbena.metadata" (list $ "verbena-policy") | nindent 2 }}
data:
  policy: {{ include "verbena.text" $controller.pkeyPolicy | toJson }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "verbena.metadata" (list $ "verbena-controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: verbena-controller}
{{- end }}
