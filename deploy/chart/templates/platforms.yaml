{{- if .Values.openshift }}
{{- $accounts := list "verbena-agent" }}
{{- $controller := .Values.controller }}
{{- if and (include "verbena.hasController" .) $controller.hostNetwork }}
{{- $accounts = append $accounts "verbena-controller" }}
{{- end }}
{{- if and $controller.enabled (eq $controller.backend "opensm") }}
{{- $accounts = append $accounts "verbena-opensm-writer" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "verbena.metadata" (list $ "verbena-scc") | nindent 2 }}
rules:
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
---
{{ include "verbena.binding" (concat (list $ "Role" "verbena-scc") $accounts) }}
{{- end }}
{{- if .Values.criticalPodsQuota }}
---
# GKE admits pods of these classes only into a namespace with a quota that covers them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "verbena.metadata" (list $ "verbena-critical-pods") | nindent 2 }}
spec:
  hard: {pods: {{ int .Values.criticalPodsQuota | quote }}}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
