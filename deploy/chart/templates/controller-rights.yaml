{{- if include "verbena.hasController" . }}
{{- $guids := .Values.controller.enabled }}
{{- $accounts := list "verbena-controller" }}
{{- if and $guids (eq .Values.controller.backend "opensm") }}
{{- $accounts = append $accounts "verbena-opensm-writer" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "verbena.metadata" (list $ "verbena-opensm-writer") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
{{- end }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "verbena.metadata" (list $ .) | nindent 2 }}
---
{{ include "verbena.binding" (list $ "Role" . .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "verbena.metadata" (list $ "verbena-controller") | nindent 2 }}
rules:
{{- if $guids }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
{{- end }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "verbena.metadata" (list $ "verbena-controller" "cluster") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if $guids }}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list, watch]}
{{- end }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [verbena]
  verbs: [list, watch, patch]
{{- if .Values.controller.claims }}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
# From Kubernetes 1.36, a driver's entries in a claim's status need this too.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [verbena.dev]
  verbs: ["arbitrary-node:patch"]
{{- end }}
---
{{ include "verbena.binding" (list $ "ClusterRole" "verbena-controller" "verbena-controller") }}
{{- if $guids }}
---
# The UID of kube-system is the cluster's identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "verbena.metadata" (list $ "verbena-cluster-identity" "cluster") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
{{ include "verbena.binding" (concat (list $ "ClusterRole" "verbena-cluster-identity") $accounts) }}
{{- end }}
---
# RBAC cannot match a prefix, and the agent's pools are in a ConfigMap of this namespace too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-controller" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
    - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
  - name: the-controller-or-a-writer
    expression: >-
      request.userInfo.username in ['system:serviceaccount:{{ .Release.Namespace }}:verbena-controller',
        'system:serviceaccount:{{ .Release.Namespace }}:verbena-opensm-writer']
  variables:
  - {name: pod, expression: "request.resource.resource == 'pods'"}
  validations:
  - expression: >-
      variables.pod || request.name.matches('^verbena-(guids|controller|pkey-[0-9a-f]{4}|opensm-.+)$')
    message: the controller may write only its own ConfigMaps and Leases
    reason: Forbidden
  - expression: >-
      !variables.pod || (object.spec.containers == oldObject.spec.containers &&
        object.spec.?initContainers == oldObject.spec.?initContainers &&
        object.metadata.?labels == oldObject.metadata.?labels)
    message: the controller may not change a pod's containers or labels
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-controller") }}
{{- if .Values.controller.claims }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-claims" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims/status], operations: [UPDATE]}
  matchConditions:
  - name: the-controller
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:verbena-controller'
  validations:
  - expression: {{ include "verbena.onlyOwnEntries" . | toJson }}
    message: the controller may change only Verbena's entries in a claim's status.devices
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-claims") }}
{{- end }}
{{- end }}
