{{- /* These rights exist only while `helm uninstall` runs. */}}
{{- define "verbena.hook" }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- range list "Role" "ClusterRole" }}
{{- $binding := include "verbena.binding" (list $ . "verbena-uninstall" "verbena-uninstall") | fromYaml }}
{{- $_ := merge $binding.metadata (include "verbena.hook" $ | fromYaml) }}
---
{{ toYaml $binding }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "verbena.metadata" (list $ "verbena-uninstall") | nindent 2 }}
  {{- include "verbena.hook" $ | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "verbena.metadata" (list $ "verbena-uninstall") | nindent 2 }}
  {{- include "verbena.hook" $ | indent 2 }}
rules:
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [verbena-agent], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, create, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "verbena.metadata" (list $ "verbena-uninstall" "cluster") | nindent 2 }}
  {{- include "verbena.hook" $ | indent 2 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, delete]}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "verbena.metadata" (list $ "verbena-uninstall") | nindent 2 }}
  {{- include "verbena.hook" $ | indent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: verbena-uninstall
      restartPolicy: Never
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: {{ toJson .Values.controller.tolerations }}
      containers:
      - name: uninstall
        {{- include "verbena.image" . | nindent 8 }}
        command: [verbena, uninstall, --all-nodes]
        {{- include "verbena.env" (list $) | nindent 8 }}
        {{- include "verbena.unprivileged" . | nindent 8 }}
        resources: {{ toJson .Values.controller.resources }}
