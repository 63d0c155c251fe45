{{/* Names are fixed: a cluster has one driver, one webhook and one agent to a node. */}}
{{- define "verbena.metadata" -}}
{{- $ := index . 0 -}}
name: {{ index . 1 }}
{{- if not (has "cluster" (rest .)) }}
namespace: {{ $.Release.Namespace }}
{{- end }}
labels:
  app.kubernetes.io/part-of: verbena
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end }}

{{- define "verbena.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root, and the names and values of further variables as a list. */}}
{{- define "verbena.env" -}}
{{- $ := first . -}}
{{- $env := list -}}
{{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "POD_NAMESPACE" "metadata.namespace" "POD_IP" "status.podIP" -}}
{{- $env = append $env (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) -}}
{{- end -}}
env: {{ concat $env (rest .) $.Values.extraEnv | toYaml | nindent 0 }}
{{- end }}

{{/* A value that is a mapping, or a file's text by --set-file. */}}
{{- define "verbena.text" -}}
{{ kindIs "string" . | ternary (toString .) (toPrettyJson .) }}
{{- end }}

{{- define "verbena.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{- define "verbena.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the root, the kind of role, its name, and the accounts that get it. */}}
{{- define "verbena.binding" -}}
{{- $ := index . 0 -}}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "verbena.metadata" (list $ (index . 2) (ternary "cluster" "" (eq $kind "ClusterRole"))) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 2 }}}
subjects:
{{- range slice . 3 }}
- {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
{{- end }}

{{- define "verbena.enforced" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "verbena.metadata" (append . "cluster") | nindent 2 }}
spec: {policyName: {{ index . 1 }}, validationActions: [Deny]}
{{- end }}
