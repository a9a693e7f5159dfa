# A ClusterRelease with the settings that most sites use. Only desiredUpdate and verification are needed.
# docs/reference/api.md lists every field. Secrets and ServiceAccounts are in the operator's namespace.
apiVersion: relsync.dev/v1
kind: ClusterRelease
metadata:
  name: platform
spec:
  # What to run.
  desiredUpdate:
    image: registry.example/platform:1.3.0       # a tag is pinned to the first digest that loads
    version: 1.3.0                               # optional: the payload must have this version
    waive:                                       # each lets one version pass one check
    - {check: PruneLimit, version: 1.3.0}

  # Whose signature makes a release acceptable. One key is enough.
  verification:
    keys:
    - name: vendor
      secretRef: {name: vendor-key, key: cosign.pub}

  # How to fetch it.
  registry:
    pullSecretRef: {name: registry-login}
    caRef: {name: site-ca}
    mirrors:
    - {source: registry.example, mirror: mirror.site.example/vendor}
  loadTimeout: 4m

  # Where updates come from, and when they may start.
  upstream: https://updates.example/graph
  channel: stable-1.3
  autoUpdate: Patch                              # or Minor. Without it, updates are only listed
  maintenanceWindows:
  - {schedule: "0 2 * * SAT", duration: 4h, timeZone: Europe/Berlin}

  # Render settings. A change to one makes a new candidate, which is checked like any other.
  defaultNamespace: platform
  profile: edge
  capabilities: [metrics]                        # all of them if left out
  patches:
  - target: {kind: Deployment, name: web}
    patch: |
      spec:
        replicas: 5
  imageMirrors:
  - {source: registry.example, mirror: mirror.site.example/vendor}

  # How it is rolled out and repaired. These take effect at once.
  rollout:
    waitForHealth: true                          # a run level waits until the lower ones are healthy
    progressDeadline: 30m
    autoRollback: true                           # at the deadline, go back to the last completed release
  drift: Repair                                  # or Report
  suspend: false
  overrides:                                     # `relsync hold` writes these
  - group: apps
    kind: Deployment
    namespace: platform
    name: web
    ignoreFields: [/spec/replicas]
    until: "2027-01-01T00:00:00Z"
    reason: load test

  # What is kept and what is deleted.
  revisionHistoryLimit: 2                        # earlier releases that a rollback can go to offline
  pruneLimit: {percent: 50, minObjects: 10}      # reject a release that drops more than this
  deletionPolicy: Orphan                         # Delete prunes the objects with the ClusterRelease

  # Other releases.
  dependsOn:
  - {name: cert-manager, version: ">=1.19 <2"}
  takeOver:
  - {from: legacy, kind: Deployment, namespace: platform}

  # Who writes, and where. Without these: the operator, in its own cluster.
  serviceAccountRef: {name: platform}
  target:
    kubeconfigSecretRef: {name: edge-1}
