{{- if include "verbena.usesDra" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "verbena.metadata" (list $ "verbena-agent" "cluster") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [patch]}
# From Kubernetes 1.36, a driver's entries in a claim's status need this too.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims/driver]
  resourceNames: [verbena.dev]
  verbs: ["associated-node:patch"]
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
---
{{ include "verbena.binding" (list $ "ClusterRole" "verbena-agent" "verbena-agent") }}
---
# RBAC cannot say "of its own node", but a pod's token names that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-agent" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: ["*"]
      resources: [resourceslices, resourceclaims/status]
      operations: [CREATE, UPDATE, DELETE]
  matchConditions:
  - name: the-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:verbena-agent'
  variables:
  - name: node
    expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'][?0].orValue('no node')
  - {name: slice, expression: "request.resource.resource == 'resourceslices'"}
  validations:
  - expression: >-
      !variables.slice || [object, oldObject].all(each, each == null ||
        (each.spec.driver == 'verbena.dev' && each.spec.?nodeName.orValue('') == variables.node &&
         each.spec.pool.name.startsWith(variables.node + '/')))
    message: an agent may write only Verbena's slices of its own node
    reason: Forbidden
  - expression: >-
      variables.slice || oldObject.status.?allocation.?nodeSelector.?nodeSelectorTerms.orValue([]).exists(term,
        term.?matchFields.orValue([]).exists(field, field.values == [variables.node]))
    message: an agent may report only on claims of its own node
    reason: Forbidden
  - expression: >-
      variables.slice || (
        object.status.?allocation == oldObject.status.?allocation &&
        object.status.?reservedFor == oldObject.status.?reservedFor &&
        object.status.?devices.orValue([]).filter(each, each.driver != 'verbena.dev') ==
        oldObject.status.?devices.orValue([]).filter(each, each.driver != 'verbena.dev'))
    message: an agent may change only Verbena's entries in a claim's status.devices
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-agent") }}
{{- end }}
