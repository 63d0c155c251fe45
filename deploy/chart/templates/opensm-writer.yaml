{{- $writer := .Values.opensmWriter }}
{{- if and .Values.controller.enabled (eq .Values.controller.backend "opensm") $writer.nodeSelector }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "verbena.metadata" (list $ "verbena-opensm-writer") | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: verbena-opensm-writer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: verbena-opensm-writer, app.kubernetes.io/part-of: verbena}
    spec:
      serviceAccountName: verbena-opensm-writer
      # To send opensm its SIGHUP
      hostPID: true
      priorityClassName: {{ toJson .Values.controller.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $writer.nodeSelector }}
      tolerations:
      - operator: Exists
      containers:
      - name: writer
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, opensm-writer]
        args:
        - --name=$(NODE_NAME)
        - {{ printf "--partitions-file=/opensm/%s" (base $writer.partitionsFile) | toJson }}
        - --metrics-address=[$(POD_IP)]:9464
        - --log-level={{ .Values.logLevel }}
        {{- with $writer.leastInterval }}
        - --least-interval={{ . }}
        {{- end }}
        {{- include "verbena.env" (list $) | nindent 8 }}
        ports:
        - {name: metrics, containerPort: 9464}
        {{- include "verbena.probes" "metrics" | nindent 8 }}
        {{- /* The runtime's own AppArmor profile forbids signals to the host's processes. */}}
        {{- $usual := fromYaml `
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, KILL]}
          seccompProfile: {type: RuntimeDefault}
          appArmorProfile: {type: Unconfined}` }}
        {{- include "verbena.securityContext" (list $usual $writer.securityContext) | nindent 8 }}
        resources: {{ toJson $writer.resources }}
        volumeMounts:
        - {name: opensm, mountPath: /opensm}
      volumes:
      - name: opensm
        hostPath: {path: {{ dir $writer.partitionsFile | toJson }}, type: Directory}
{{- end }}
