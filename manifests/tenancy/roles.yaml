# Reads every ClusterRelease, including its patches, and every ReleaseRollout. It cannot read the release store.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: relsync-viewer
rules:
- apiGroups: [relsync.dev]
  resources: [clusterreleases, clustercomponents, releaserollouts]
  verbs: [get, list, watch]
---
# Bind it only together with policy.yaml. Without that policy, an editor is a cluster admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: relsync-editor
rules:
- apiGroups: [relsync.dev]
  resources: [clusterreleases, clustercomponents, releaserollouts]
  verbs: [get, list, watch]
- apiGroups: [relsync.dev]
  resources: [clusterreleases]
  verbs: [create, update, patch, delete]
