# A namespace of its own: the controller may write any ConfigMap and Lease in it.
apiVersion: v1
kind: Namespace
metadata:
  name: verbena
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: verbena-controller, namespace: verbena}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: verbena-opensm-writer, namespace: verbena}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: verbena-controller
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get, list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [verbena]
  verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: verbena-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: verbena-controller}
subjects:
- {kind: ServiceAccount, name: verbena-controller, namespace: verbena}
---
# The UID of kube-system is the cluster's identity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: verbena-cluster-identity
rules:
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: verbena-cluster-identity
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: verbena-cluster-identity}
subjects:
- {kind: ServiceAccount, name: verbena-controller, namespace: verbena}
- {kind: ServiceAccount, name: verbena-opensm-writer, namespace: verbena}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: verbena-controller, namespace: verbena}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: verbena-controller, namespace: verbena}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: verbena-controller}
subjects:
- {kind: ServiceAccount, name: verbena-controller, namespace: verbena}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: verbena-opensm-writer, namespace: verbena}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: verbena-opensm-writer, namespace: verbena}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: verbena-opensm-writer}
subjects:
- {kind: ServiceAccount, name: verbena-opensm-writer, namespace: verbena}
