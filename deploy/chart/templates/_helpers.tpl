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

{{/* Takes the port. */}}
{{- define "verbena.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* Takes the usual securityContext, and the keys that replace some of its own. */}}
{{- define "verbena.securityContext" -}}
{{- $context := first . -}}
{{- range $key, $value := last . }}{{ $_ := set $context $key $value }}{{ end -}}
securityContext: {{ toJson $context }}
{{- end }}

{{- define "verbena.privileged" -}}
{{- $usual := dict "privileged" true "readOnlyRootFilesystem" true -}}
{{ include "verbena.securityContext" (list $usual .Values.agent.securityContext) }}
{{- end }}

{{- define "verbena.unprivileged" -}}
{{- $usual := fromYaml `
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}` -}}
{{- /* OpenShift gives each namespace users of its own. */ -}}
{{- if not .Values.openshift -}}
{{- $usual = merge $usual (dict "runAsUser" 65532 "runAsGroup" 65532) -}}
{{- end -}}
{{ include "verbena.securityContext" (list $usual .Values.controller.securityContext) }}
{{- end }}

{{/*
Whether hooks are rendered. `helm template` prints them as plain objects, and kubectl would run
the one that uninstalls. Only Helm itself sees the cluster.
*/}}
{{- define "verbena.hasHooks" -}}
{{- $hooks := .Values.hooks | default "auto" -}}
{{- if or (eq $hooks "always") (and (eq $hooks "auto") (lookup "v1" "Namespace" "" "kube-system")) }}true{{ end -}}
{{- end }}

{{/* Takes the events at which an object exists. */}}
{{- define "verbena.hook" }}
annotations:
  helm.sh/hook: {{ . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* The start of a hook's Job, down to its pod's containers. */}}
{{- define "verbena.job" -}}
backoffLimit: 0
template:
  metadata:
    labels: {app.kubernetes.io/part-of: verbena}
  spec:
    restartPolicy: Never
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    nodeSelector: {kubernetes.io/os: linux}
    tolerations: {{ toJson .Values.controller.tolerations }}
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

{{/* Takes the root and a policy's name. */}}
{{- define "verbena.enforced" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "verbena.metadata" (append . "cluster") | nindent 2 }}
spec: {policyName: {{ index . 1 }}, validationActions: [Deny]}
{{- end }}

{{/* CEL for an update of a claim's status. */}}
{{- define "verbena.onlyOwnEntries" -}}
object.status.?allocation == oldObject.status.?allocation &&
object.status.?reservedFor == oldObject.status.?reservedFor &&
object.status.?devices.orValue([]).filter(each, each.driver != 'verbena.dev') ==
oldObject.status.?devices.orValue([]).filter(each, each.driver != 'verbena.dev')
{{- end }}

{{/* Whether the controller runs, for GUIDs, for placement or for both. */}}
{{- define "verbena.hasController" -}}
{{- if or .Values.controller.enabled .Values.controller.placement }}true{{ end -}}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves a new value out, and the default then holds. */}}
{{- define "verbena.handsOver" -}}
{{- if ne (toString .Values.agent.handOver) "false" }}true{{ end -}}
{{- end }}
