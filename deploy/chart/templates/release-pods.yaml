{{- /* It runs once the webhook has gone, so no pod is gated after it. Its rights go with it. */}}
{{- $events := "" }}
{{- if .Values.controller.placement }}
{{- $events = "post-delete" }}
{{- else if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "verbena-placement" }}
{{- $events = "post-upgrade" }}
{{- end }}
{{- if and $events (include "verbena.hasHooks" .) }}
{{- $hook := include "verbena.hook" $events }}
{{- $binding := include "verbena.binding" (list $ "ClusterRole" "verbena-release-pods" "verbena-release-pods") | fromYaml }}
{{- $_ := merge $binding.metadata (fromYaml $hook) }}
{{ toYaml $binding }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "verbena.metadata" (list $ "verbena-release-pods") | nindent 2 }}
  {{- $hook | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "verbena.metadata" (list $ "verbena-release-pods" "cluster") | nindent 2 }}
  {{- $hook | indent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, patch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, delete]}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "verbena.metadata" (list $ "verbena-release-pods") | nindent 2 }}
  {{- $hook | indent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "verbena.job" . | nindent 2 }}
      serviceAccountName: verbena-release-pods
      containers:
      - name: release-pods
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, release-pods]
        {{- include "verbena.env" (list $) | nindent 8 }}
        {{- include "verbena.unprivileged" . | nindent 8 }}
        resources: {{ toJson .Values.controller.resources }}
{{- end }}
