{{- if .Values.controller.placement }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "verbena.metadata" (list $ "verbena-placement" "cluster") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, deviceclasses, devicetaintrules, resourceclaimtemplates]
  verbs: [list, watch]
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, create, delete]}
# A workload says how many pods to wait for.
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
- apiGroups: [kubeflow.org]
  resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
  verbs: [get]
---
{{ include "verbena.binding" (list $ "ClusterRole" "verbena-placement" "verbena-controller") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-placement" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims], operations: [CREATE, DELETE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
  - name: the-controller
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:verbena-controller'
  variables:
  - {name: pod, expression: "request.resource.resource == 'pods'"}
  - {name: claim, expression: "request.operation == 'DELETE' ? oldObject : object"}
  validations:
  - expression: >-
      variables.pod || ('verbena.dev/narrowed' in variables.claim.metadata.?labels.orValue({}) &&
        variables.claim.metadata.?ownerReferences.orValue([]).exists(each, each.kind == 'Pod') &&
        !variables.claim.?status.?allocation.hasValue())
    message: the controller may create and delete only pods' narrowed claims that are not allocated
    reason: Forbidden
  - expression: >-
      !variables.pod || (!has(oldObject.spec.nodeName) &&
        'verbena.dev/claim-templates' in oldObject.metadata.?annotations.orValue({}) &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.status.?phase == oldObject.status.?phase &&
        object.status.?conditions == oldObject.status.?conditions)
    message: the controller may only nominate a node, for a pod that waits for placement
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-placement") }}
{{- end }}
