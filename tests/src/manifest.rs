//! Small manifests for test payloads. Each starts with `---`, so they can be concatenated.

/// A ConfigMap with `value` at `/data/value`.
pub fn config_map(name: &str, value: &str) -> String {
    let value = serde_json::Value::from(value);
    format!(
        "---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
data:
  value: {value}
"
    )
}

/// A Deployment with one container, `main`, that runs `image`.
pub fn deployment(name: &str, image: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
      - name: main
        image: {image}
"
    )
}

/// A Job with one container, `main`, that runs `image`.
pub fn job(name: &str, image: &str) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata:
  name: {name}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: {image}
"
    )
}

/// A namespaced CRD at `v1` that takes any fields and has a status subresource.
pub fn crd(group: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!(
        "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {plural}.{group}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: {kind}, plural: {plural}}}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {{status: {{}}}}
    schema:
      openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}
"
    )
}

/// An admission policy and its binding, both named `$NAME`, for the namespace of that name.
/// `rule` and `validation` are the fields of one item each of `resourceRules` and `validations`, in flow style.
pub fn admission_policy(rule: &str, validation: &str) -> String {
    format!(
        "---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: $NAME}}
spec:
  matchConstraints:
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: $NAME}}}}
    resourceRules: [{{apiGroups: ['*'], apiVersions: [v1], {rule}}}]
  validations: [{{{validation}}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: $NAME}}
spec: {{policyName: $NAME, validationActions: [Deny]}}
"
    )
}

/// A webhook configuration named `$NAME`, with one fail-closed webhook for each of `names`. They
/// cover writes of `resource` in `namespace`, and are answered at `url`.
pub fn webhooks(names: &[&str], resource: &str, namespace: &str, url: &str) -> String {
    let webhook = |name| {
        format!("
- name: {name}
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {{url: '{url}'}}
  namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}
  rules: [{{apiGroups: ['*'], apiVersions: [v1], resources: [{resource}], operations: [CREATE, UPDATE]}}]")
    };
    format!(
        "---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: $NAME
webhooks:{}
",
        String::from_iter(names.iter().map(webhook))
    )
}

/// One of the manifests above with an annotation, such as `relsync.dev/versioned`.
pub fn annotated(manifest: &str, key: &str, value: &str) -> String {
    let entry = format!(
        "\n  annotations:\n    {key}: {}",
        serde_json::Value::from(value)
    );
    if manifest.contains("\n  annotations:") {
        manifest.replacen("\n  annotations:", &entry, 1)
    } else {
        manifest.replacen("\nmetadata:", &format!("\nmetadata:{entry}"), 1)
    }
}
