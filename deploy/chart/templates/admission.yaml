{{- /* Takes the root and a webhook's path. Its own conditions follow. */}}
{{- define "verbena.webhook" -}}
{{- $ := first . -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {name: verbena-controller, namespace: {{ $.Release.Namespace }}, path: {{ last . }}}
{{- with $.Values.controller.namespaceSelector }}
namespaceSelector: {{ toJson . }}
{{- end }}
timeoutSeconds: 10
{{- end }}
{{- /* A service mesh may give the controller's own pods a network, and they must still start. */}}
{{- define "verbena.notOwnPod" -}}
name: not-verbenas-own
expression: >-
  request.namespace != '{{ .Release.Namespace }}' ||
  object.metadata.?labels[?'app.kubernetes.io/part-of'].orValue('') != 'verbena'
{{- end }}
{{- /* The pattern leaves no room for a GUID or a marker, so a name that is wrongly listed grants nothing. */}}
{{- define "verbena.notOnlyEthernet" -}}
{{- with .Values.controller.ethernetNetworks }}
{{- $names := printf "(%s)" (join "|" . | replace "." "[.]" | replace "*" "[a-z0-9.-]*") }}
{{- $entry := printf `\s*([a-z0-9-]+/)?%s(@[\w.-]+)?\s*` $names }}
{{- $key := printf `("name"\s*:\s*"%s"|"(namespace|interface)"\s*:\s*"[\w.-]+")` $names }}
- name: not-only-ethernet
  expression: >-
    ['verbena.dev/issued-guids', 'v1.multus-cni.io/default-network'].exists(key,
      key in object.metadata.?annotations.orValue({})) ||
    !object.metadata.?annotations[?'k8s.v1.cni.cncf.io/networks'].orValue('').matches(
      r'^({{ $entry }}(,{{ $entry }})*|\s*\[([\s{},]|{{ $key }})*\]\s*)$')
{{- end }}
{{- end }}
{{- if include "verbena.hasController" . }}
{{- $guarded := "['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network', 'verbena.dev/issued-guids'].exists(key, key in object.metadata.?annotations.orValue({}))" }}
apiVersion: v1
kind: Service
metadata: {{- include "verbena.metadata" (list $ "verbena-controller") | nindent 2 }}
spec:
  selector: {app.kubernetes.io/name: verbena-controller}
  ports:
  - {name: webhook, port: 443, targetPort: {{ .Values.controller.webhookPort | default 9443 | int }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "verbena.metadata" (list $ "verbena" "cluster") | nindent 2 }}
webhooks:
{{- if .Values.controller.placement }}
- name: placement.verbena.dev
  {{- include "verbena.webhook" (list $ "/place") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  objectSelector:
    matchExpressions:
    - {key: verbena.dev/placement, operator: Exists}
  # A pod that got past the webhook would be scheduled alone, on any rails.
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  sideEffects: None
{{- end }}
{{- if .Values.controller.enabled }}
- name: guids.verbena.dev
  {{- include "verbena.webhook" (list $ "/mutate") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - {{ include "verbena.notOwnPod" . | indent 4 | trim }}
  {{- include "verbena.notOnlyEthernet" . | replace "\n" "\n  " }}
  - name: selects-networks
    expression: >-
      has(object.metadata.annotations) &&
      ('k8s.v1.cni.cncf.io/networks' in object.metadata.annotations ||
       'verbena.dev/issued-guids' in object.metadata.annotations ||
       'v1.multus-cni.io/default-network' in object.metadata.annotations)
  # A pod that got past the webhook could bring any GUID and any marker.
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  # When a replica's block of GUIDs runs out, it leases another during the call.
  sideEffects: NoneOnDryRun
# Applying a manifest again would undo the GUIDs. This webhook puts them back into the update.
- name: reapply.verbena.dev
  {{- include "verbena.webhook" (list $ "/mutate") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
  - name: not-the-controller
    expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:verbena-controller'
  - name: changes-networks-with-guids
    expression: >-
      ['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network'].exists(key,
        oldObject.metadata.?annotations[?key].orValue('').contains('guid') &&
        oldObject.metadata.annotations[key] != object.metadata.?annotations[?key].orValue(''))
  # Without an answer, the policy verbena-guids refuses the update.
  failurePolicy: Ignore
  sideEffects: None
# A binding's annotations are copied to its pod, and Volcano puts all of the pod's own on it. This
# webhook takes out those that the controller guards.
- name: bindings.verbena.dev
  {{- include "verbena.webhook" (list $ "/bind") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [bindings, pods/binding], operations: [CREATE]}
  matchConditions:
  - name: has-guarded-annotations
    expression: {{ toJson $guarded }}
  # Without an answer, the policy verbena-bindings refuses the binding.
  failurePolicy: Ignore
  sideEffects: None
---
# A mutating webhook that runs after Verbena's can give a pod networks that Verbena never saw.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "verbena.metadata" (list $ "verbena" "cluster") | nindent 2 }}
webhooks:
- name: verify.verbena.dev
  {{- include "verbena.webhook" (list $ "/validate") | nindent 2 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - {{ include "verbena.notOwnPod" . | indent 4 | trim }}
  {{- include "verbena.notOnlyEthernet" . | replace "\n" "\n  " }}
  - name: selects-networks
    expression: >-
      has(object.metadata.annotations) &&
      ('k8s.v1.cni.cncf.io/networks' in object.metadata.annotations ||
       'v1.multus-cni.io/default-network' in object.metadata.annotations)
  # A pod is spared the second call if it still has every issued GUID, and no further entry.
  - name: not-plainly-served
    expression: >-
      !object.metadata.?annotations[?'verbena.dev/issued-guids'].hasValue() ||
      'v1.multus-cni.io/default-network' in object.metadata.annotations ||
      ![object.metadata.annotations['verbena.dev/issued-guids'].split(',')].all(issued,
        [object.metadata.annotations[?'k8s.v1.cni.cncf.io/networks'].orValue('')].all(text,
          text.findAll(r'\}\s*,\s*\{').size() + 1 == issued.size() &&
          issued.all(guid, guid != '' && text.contains(guid))))
  failurePolicy: Fail
  sideEffects: None
---
# The API server evaluates this itself, so Multus can write network-status during an outage.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-guids" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    {{- with .Values.controller.namespaceSelector }}
    namespaceSelector: {{ toJson . }}
    {{- end }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  matchConditions:
  - name: not-the-controller
    expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:verbena-controller'
  variables:
  - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
  # CEL cannot parse JSON, so backslashes and non-ASCII letters count as a GUID in disguise.
  - expression: >-
      ['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network'].all(key,
        variables.before[?key].orValue('') == variables.after[?key].orValue('') ||
        !(variables.before[?key].orValue('') + variables.after[?key].orValue(''))
          .matches(r'(?i:guid|mellanox\.infiniband)|\\|[^[:ascii:]]'))
    message: >-
      a networks annotation with an InfiniBand GUID or marker cannot be changed; re-create the pod,
      or, if its manifest is unchanged, apply it again once verbena-controller is ready
    reason: Forbidden
  - expression: >-
      variables.before[?'verbena.dev/issued-guids'].orValue('none') ==
      variables.after[?'verbena.dev/issued-guids'].orValue('none')
    message: only the controller may change verbena.dev/issued-guids
    reason: Forbidden
  - expression: >-
      !oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'verbena.dev/partition') ||
      object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'verbena.dev/partition')
    message: only the controller may lift the gate verbena.dev/partition; the pod's events say why it stands
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-guids") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "verbena.metadata" (list $ "verbena-bindings" "cluster") | nindent 2 }}
spec:
  matchConstraints:
    {{- with .Values.controller.namespaceSelector }}
    namespaceSelector: {{ toJson . }}
    {{- end }}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [bindings, pods/binding], operations: [CREATE]}
  validations:
  - expression: {{ printf "!%s" $guarded | toJson }}
    message: a binding that repeats its pod's networks is accepted only while verbena-controller is ready
    reason: Forbidden
---
{{ include "verbena.enforced" (list $ "verbena-bindings") }}
{{- end }}
{{- end }}
