{{- $controller := .Values.controller }}
{{- if $controller.enabled }}
{{- if and (eq $controller.backend "ufm") (not $controller.ufmSecret) }}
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
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: verbena-controller, app.kubernetes.io/part-of: verbena}
      annotations: {{ toJson $controller.podAnnotations }}
    spec:
      serviceAccountName: verbena-controller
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
        - --backend={{ $controller.backend }}
        - --metrics-address=[$(POD_IP)]:9464
        - --log-level={{ .Values.logLevel }}
        {{- with $controller.guidStart }}
        - --guid-start={{ . }}
        {{- end }}
        {{- with $controller.guidEnd }}
        - --guid-end={{ . }}
        {{- end }}
        {{- if $controller.pkeyPolicy }}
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
        - {name: webhook, containerPort: 9443}
        - {name: metrics, containerPort: 9464}
        {{- include "verbena.probes" . | nindent 8 }}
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
