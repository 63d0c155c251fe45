{{- $agent := .Values.agent }}
{{- $handOver := include "verbena.handsOver" . }}
{{- if and $agent.isolate (not $agent.cdi) }}
{{- fail "agent.isolate needs agent.cdi. Turn both on, or both off." }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "verbena.metadata" (list $ "verbena-agent") | nindent 2 }}
---
# `verbena uninstall` makes its pods from the first container and the volume `host`.
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "verbena.metadata" (list $ "verbena-agent") | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: verbena-agent}
  updateStrategy:
    {{- if $handOver }}
    rollingUpdate: {maxSurge: {{ toJson $agent.maxUnavailable }}, maxUnavailable: 0}
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson $agent.maxUnavailable }}}
    {{- end }}
  template:
    metadata:
      labels: {app.kubernetes.io/name: verbena-agent, app.kubernetes.io/part-of: verbena}
      annotations: {{ merge (dict "verbena.dev/metrics-port" (int $agent.metricsPort | toString)) $agent.podAnnotations | toJson }}
    spec:
      serviceAccountName: verbena-agent
      automountServiceAccountToken: {{ or (include "verbena.usesDra" .) (include "verbena.usesLabels" .) (.Values.ipam).enabled $agent.events | default "false" }}
      hostNetwork: true
      hostPID: true
      priorityClassName: {{ toJson $agent.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- $chosen := eq $agent.nodes "labelled" | ternary (dict "verbena.dev/agent" "true") dict }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $chosen $agent.nodeSelector | toJson }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: verbena.dev/agent, operator: NotIn, values: ["false"]}
      {{- if $agent.installCni }}
      initContainers:
      - name: install-cni
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, install-cni, /cni]
        {{- include "verbena.privileged" . | nindent 8 }}
        resources: {{ toJson $agent.resources }}
        volumeMounts:
        - {name: cni, mountPath: /cni}
      {{- end }}
      containers:
      - name: agent
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, agent]
        args: {{- include "verbena.poolsArguments" . | nindent 8 }}
        - {{ printf "--cni-bin-dir=%s" $agent.cniBinDir | toJson }}
        - --metrics-address=[$(POD_IP)]:{{ int $agent.metricsPort }}
        - --log-level={{ .Values.logLevel }}
        {{- if $handOver }}
        - --generation=$(GENERATION)
        - --started-file=/run/agent/started
        {{- end }}
        {{- if .Values.controller.claims }}
        - --binding-conditions
        {{- end }}
        {{- if .Values.dra.networkStatus }}
        - --network-status
        {{- end }}
        {{- if $agent.events }}
        - --events
        {{- end }}
        {{- /* `helm upgrade --reuse-values` leaves a new value out, and the default then holds. */}}
        {{- if eq (toString .Values.monitoring.counters) "false" }}
        - --no-counters
        {{- end }}
        {{- if .Values.monitoring.podLabels }}
        - --pod-labels
        {{- end }}
        {{- /* As variables, so that `verbena uninstall` and `verbena doctor` see them too */}}
        {{- $env := list $ (dict "name" "VERBENA_HOST_ROOT" "value" "/host") }}
        {{- range $name, $folder := dict "VERBENA_KUBELET_DIR" $agent.kubeletDir "VERBENA_SHIM_DIR" $agent.shimDir }}
        {{- if $folder }}{{ $env = append $env (dict "name" $name "value" $folder) }}{{ end }}
        {{- end }}
        {{- if ne $agent.cniBinDir "/opt/cni/bin" }}
        {{- $env = append $env (dict "name" "VERBENA_CNI_BIN_DIR" "value" $agent.cniBinDir) }}
        {{- end }}
        {{- if $handOver }}
        {{- $label := dict "fieldPath" "metadata.labels['pod-template-generation']" }}
        {{- $env = append $env (dict "name" "GENERATION" "valueFrom" (dict "fieldRef" $label)) }}
        {{- end }}
        {{- include "verbena.env" $env | nindent 8 }}
        {{- if $handOver }}
        # Both pods have the node's address, so until this passes, the other probes would reach
        # the old agent. A listed port would keep the second pod off the node.
        startupProbe:
          exec: {command: [test, -e, /run/agent/started]}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        {{- else }}
        ports:
        - {name: metrics, containerPort: {{ int $agent.metricsPort }}}
        {{- end }}
        {{- include "verbena.probes" (int $agent.metricsPort) | nindent 8 }}
        {{- include "verbena.privileged" . | nindent 8 }}
        resources: {{ toJson $agent.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: host, mountPath: /host, mountPropagation: HostToContainer}
        - {name: pools, mountPath: /etc/verbena, readOnly: true}
        - {name: started, mountPath: /run/agent}
      volumes:
      - {name: started, emptyDir: {medium: Memory}}
      - name: host
        hostPath: {path: {{ toJson $agent.hostRoot }}, type: Directory}
      {{- if $agent.installCni }}
      - name: cni
        hostPath: {path: {{ print $agent.hostRoot $agent.cniBinDir | clean | toJson }}, type: DirectoryOrCreate}
      {{- end }}
      - {{ include "verbena.poolsVolume" (list $ "verbena-pools") | indent 8 | trim }}
