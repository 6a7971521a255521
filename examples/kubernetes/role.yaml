# The rights that crosslock needs, in the namespace that holds the locks:
#
#     kubectl apply --namespace NAMESPACE --filename role.yaml
#
# Then give your pods `serviceAccountName: crosslock`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: crosslock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: crosslock
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: crosslock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: crosslock
subjects:
  - kind: ServiceAccount
    name: crosslock
