# Ties the members of the group relsync:team:TEAM to the names TEAM and TEAM.*: for their
# ClusterReleases, their ServiceAccounts and their Secrets. A team's name has no dot.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: relsync-tenancy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [relsync.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [clusterreleases]
  matchConditions:
  # Admins and the operator have every verb. An editor who is in no team may change nothing.
  - name: not-an-admin
    expression: "!authorizer.group('relsync.dev').resource('clusterreleases').check('administer').allowed()"
  variables:
  - name: release
    expression: "request.operation == 'DELETE' ? oldObject : object"
  - name: team
    expression: variables.release.metadata.name.split('.')[0]
  - name: spec
    expression: variables.release.spec
  - name: secrets
    expression: >-
      [
        variables.spec.?registry.?pullSecretRef.?name.orValue(variables.team),
        variables.spec.?registry.?caRef.?name.orValue(variables.team),
        variables.spec.?registry.?clientCertRef.?name.orValue(variables.team),
        variables.spec.?target.?kubeconfigSecretRef.?name.orValue(variables.team)
      ]
      + variables.spec.?verification.?keys.orValue([]).map(k, k.?secretRef.?name.orValue(variables.team))
      + variables.spec.?verification.?keyless.orValue([]).map(k, k.trustedRootRef.name)
      + variables.spec.?parametersFrom.orValue([]).map(p, p.secretRef.name)
  validations:
  - expression: "('relsync:team:' + variables.team) in request.userInfo.groups"
    messageExpression: "'this release belongs to the group relsync:team:' + variables.team + '; name yours TEAM or TEAM.NAME'"
    reason: Forbidden
  - expression: "variables.spec.?serviceAccountRef.?name.orValue('').split('.')[0] == variables.team"
    messageExpression: "'spec.serviceAccountRef must name the ServiceAccount ' + variables.team + ' or ' + variables.team + '.NAME'"
    reason: Forbidden
  - expression: "variables.secrets.all(name, name.split('.')[0] == variables.team)"
    messageExpression: "'every Secret in the spec must be named ' + variables.team + ' or ' + variables.team + '.NAME'"
    reason: Forbidden
  - expression: "variables.spec.?takeOver.orValue([]).all(rule, rule.from.split('.')[0] == variables.team)"
    message: spec.takeOver may name only releases of the same team
    reason: Forbidden
  - expression: "variables.team != 'relsync'"
    message: no team may be called relsync, which is the name of the operator's ServiceAccount and Secrets
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: relsync-tenancy
spec:
  policyName: relsync-tenancy
  validationActions: [Deny]
---
# The operator edits a rollout's members with its own rights, whoever they belong to.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: relsync-tenancy-rollouts
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [relsync.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [releaserollouts, releaserollouts/status]
  validations:
  - expression: "authorizer.group('relsync.dev').resource('clusterreleases').check('administer').allowed()"
    message: a ReleaseRollout can change any team's release, so only an admin may write one
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: relsync-tenancy-rollouts
spec:
  policyName: relsync-tenancy-rollouts
  validationActions: [Deny]
