//! Generates pairs of manifests. A kind is a base and some choices, and every mix of choices is valid.

use std::fmt;

use serde_json::{Value, json};

/// Who creates the first manifest's object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Relsync,
    /// Another installer, by server-side apply.
    Applied,
    /// Another installer, by a create.
    Created,
}

/// Two manifests of one object. Either may be absent.
pub struct Pair {
    pub name: String,
    /// As [`Client::object`](crate::Client::object) takes it.
    pub kind: String,
    pub origin: Origin,
    /// If false, the second release adopts the object from the other installer.
    pub is_in_first_release: bool,
    pub a: Option<Value>,
    pub b: Option<Value>,
}

/// Where in a manifest, and the alternatives for the fields there, as a YAML list of maps.
type Choice = (&'static str, &'static str);

struct Shape {
    api_version: &'static str,
    kind: &'static str,
    base: &'static str,
    /// Where its Pods' template is, if it has one.
    template: Option<&'static str>,
    choices: &'static [Choice],
}

const METADATA: Choice = (
    "/metadata",
    "[{}, {labels: {a: x}}, {labels: {a: z, b: z}, annotations: {note: x}}]",
);
const TEMPLATE: &str = "{metadata: {labels: {app: a}}, spec: {containers: [{name: main}]}}";
#[rustfmt::skip]
const POD: &[Choice] = &[
    ("/spec/containers/0", "[{image: 'a:1'}, {image: 'a:latest'}, {image: 'a:2', imagePullPolicy: Never}]"),
    ("/spec/containers/0", "[{}, {env: []}, {env: [{name: P, value: p}, {name: Q, value: q}]}, {env: [{name: P, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]"),
    ("/spec/containers/0", "[{}, {ports: [{name: http, containerPort: 80}]}, {ports: [{name: http, containerPort: 81}, {name: dns, containerPort: 53, protocol: UDP}]}]"),
    ("/spec/containers/0", "[{}, {livenessProbe: {httpGet: {port: 80}}}, {livenessProbe: {exec: {command: [a]}, periodSeconds: 3}}]"),
    ("/spec/containers/0", "[{}, {resources: {}}, {resources: {limits: {cpu: 1000m}}}]"),
    ("/spec", "[{}, {serviceAccountName: one}, {serviceAccountName: two}, {serviceAccount: alias}]"),
    ("/spec", "[{}, {volumes: [{name: v, emptyDir: {}}]}, {volumes: [{name: v, emptyDir: {medium: Memory}}]}, {volumes: [{name: v, configMap: {name: c}}]}, {volumes: [{name: v, secret: {secretName: s}}]}]"),
    ("/spec", "[{}, {securityContext: {}, nodeSelector: {}}, {securityContext: {runAsUser: 1}, nodeSelector: {disk: ssd}}]"),
];
const SELECTED: &str = "{spec: {selector: {matchLabels: {app: a}}}}";

#[rustfmt::skip]
const SHAPES: &[Shape] = &[
    Shape { api_version: "apps/v1", kind: "Deployment", base: SELECTED, template: Some("/spec"), choices: &[
        ("/spec", "[{replicas: 0}, {replicas: 2}]"),
        ("/spec", "[{}, {strategy: {}}, {strategy: {type: Recreate}}, {strategy: {rollingUpdate: {maxSurge: 1}}}]"),
    ]},
    Shape { api_version: "apps/v1", kind: "StatefulSet", base: SELECTED, template: Some("/spec"), choices: &[
        ("/spec", "[{}, {updateStrategy: {type: OnDelete}}, {updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}}]"),
        ("/spec", "[{}, {}, {}, {serviceName: other}]"),
    ]},
    Shape { api_version: "apps/v1", kind: "DaemonSet", base: SELECTED, template: Some("/spec"), choices: &[
        ("/spec", "[{}, {updateStrategy: {type: OnDelete}}, {updateStrategy: {rollingUpdate: {maxUnavailable: 2}}}]"),
    ]},
    Shape { api_version: "batch/v1", kind: "CronJob", base: "{spec: {schedule: '@daily', jobTemplate: {spec: {}}}}", template: Some("/spec/jobTemplate/spec"), choices: &[
        ("/spec/jobTemplate/spec/template/spec", "[{restartPolicy: Never}, {restartPolicy: OnFailure}]"),
        ("/spec", "[{}, {suspend: true, concurrencyPolicy: Forbid}]"),
    ]},
    Shape { api_version: "v1", kind: "Service", base: "{spec: {}}", template: None, choices: &[
        ("/spec", "[{ports: [{port: 80}]}, {ports: [{port: 81}]}, {ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 443}]}]"),
        ("/spec", "[{}, {type: NodePort}, {type: LoadBalancer, loadBalancerSourceRanges: [192.0.2.0/24]}, {type: LoadBalancer, externalTrafficPolicy: Local}]"),
        ("/spec", "[{}, {sessionAffinity: ClientIP}, {selector: {app: a, tier: b}}, {selector: {app: a}}]"),
    ]},
    Shape { api_version: "v1", kind: "ConfigMap", base: "{}", template: None, choices: &[
        ("", "[{data: {k: a}}, {data: {k: b, l: c}}, {data: {m: d}, binaryData: {k: YQ==}}]"),
    ]},
    Shape { api_version: "v1", kind: "Secret", base: "{}", template: None, choices: &[
        ("", "[{stringData: {k: a}}, {stringData: {k: b, l: c}}, {data: {m: YQ==}}]"),
        ("", "[{}, {}, {type: example.com/token}]"),
    ]},
    Shape { api_version: "v1", kind: "LimitRange", base: "{spec: {}}", template: None, choices: &[
        ("/spec", "[{limits: [{type: Container, max: {cpu: 4}}]}, {limits: [{type: Container, max: {cpu: 8}, min: {cpu: 1m}}]}]"),
    ]},
    Shape { api_version: "networking.k8s.io/v1", kind: "NetworkPolicy", base: "{spec: {}}", template: None, choices: &[
        ("/spec", "[{podSelector: {}}, {podSelector: {matchLabels: {app: a}}}]"),
        ("/spec", "[{}, {egress: [{ports: [{port: 53}]}]}, {ingress: [{}], policyTypes: [Ingress, Egress]}]"),
    ]},
    Shape { api_version: "policy/v1", kind: "PodDisruptionBudget", base: SELECTED, template: None, choices: &[
        ("/spec", "[{minAvailable: 1}, {maxUnavailable: 50%}]"),
    ]},
    Shape { api_version: "autoscaling/v2", kind: "HorizontalPodAutoscaler", base: "{spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: other}}}", template: None, choices: &[
        ("/spec", "[{}, {minReplicas: 2}, {behavior: {scaleDown: {stabilizationWindowSeconds: 60}}}]"),
    ]},
    Shape { api_version: "rbac.authorization.k8s.io/v1", kind: "RoleBinding", base: "{}", template: None, choices: &[
        ("", "[{roleRef: {kind: ClusterRole, name: view}}, {roleRef: {kind: ClusterRole, name: edit}}]"),
        ("", "[{}, {subjects: [{kind: User, name: a}]}, {subjects: [{kind: Group, name: b}]}]"),
    ]},
    WIDGET,
    WIDGET,
];

#[rustfmt::skip]
const WIDGET: Shape = Shape { api_version: "", kind: "Widget", base: "{spec: {}}", template: None, choices: &[
    ("/spec", "[{}, {tuning: {}}, {tuning: {level: 3}}]"),
    ("/spec", "[{}, {cache: {}}, {cache: {size: 5, shared: true}}]"),
    ("/spec", "[{}, {free: {}}, {free: {a: {}}}, {free: {a: {b: 1}}}]"),
    ("/spec", "[{}, {peers: []}, {peers: [{name: a}]}, {peers: [{name: a, weight: 2}, {name: b}]}]"),
    ("/spec", "[{git: a}, {bucket: b}]"),
    ("/spec", "[{region: north}, {region: north}, {region: south}]"),
]};

const WIDGET_SPEC: &str = "
type: object
x-kubernetes-validations: [{rule: has(self.git) != has(self.bucket)}]
properties:
  tuning: {type: object, properties: {level: {type: integer}}}
  cache: {type: object, properties: {size: {type: integer, default: 1}, shared: {type: boolean}}}
  free: {type: object, x-kubernetes-preserve-unknown-fields: true}
  peers:
    type: array
    x-kubernetes-list-type: map
    x-kubernetes-list-map-keys: [name]
    items: {type: object, required: [name], properties: {name: {type: string}, weight: {type: integer, default: 1}}}
  git: {type: string}
  bucket: {type: string}
  region: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: stays}]}
";

/// The CRD of the generated Widgets.
pub fn crd(group: &str) -> Value {
    let mut crd = yaml(&crate::manifest::crd(group, "Widget"));
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": yaml(WIDGET_SPEC)}});
    crd
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).expect(text)
}

impl Pair {
    /// The pair of `seed`. Consecutive seeds go through the kinds in turn.
    pub fn generate(seed: u64, group: &str) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let shape = &SHAPES[usize::try_from(seed).expect("a small seed") % SHAPES.len()];
        let name = format!("seed-{seed}");
        let api_version = match shape.api_version {
            "" => format!("{group}/v1"),
            built_in => built_in.to_owned(),
        };
        let mut base = yaml(shape.base);
        (base["apiVersion"], base["kind"]) = (json!(api_version), json!(shape.kind));
        base["metadata"] = json!({"name": name});
        let mut choices = Vec::new();
        if let Some(holder) = shape.template {
            base.pointer_mut(holder).expect(holder)["template"] = yaml(TEMPLATE);
            choices.extend(
                POD.iter()
                    .map(|(at, it)| (format!("{holder}/template{at}"), it)),
            );
        }
        let own = shape.choices.iter().chain([&METADATA]);
        choices.extend(own.map(|(at, it)| ((*at).to_owned(), it)));

        let mut manifests = [base.clone(), base];
        for (at, alternatives) in choices {
            let alternatives: Vec<serde_json::Map<_, _>> =
                serde_json::from_value(yaml(alternatives)).expect(alternatives);
            for manifest in &mut manifests {
                let fields = manifest.pointer_mut(&at).and_then(Value::as_object_mut);
                let chosen = alternatives[random.usize(..alternatives.len())].clone();
                fields.expect(&at).extend(chosen);
            }
        }
        let [a, mut b] = manifests;
        // Some choices change an immutable field.
        b["metadata"]["annotations"]["relsync.dev/recreate"] = "true".into();
        let origin = [
            Origin::Relsync,
            Origin::Relsync,
            Origin::Applied,
            Origin::Created,
        ];
        let origin = origin[random.usize(..origin.len())];
        let is_in_first_release = origin == Origin::Relsync || random.bool();
        let absent = if origin == Origin::Relsync {
            random.u8(..16)
        } else {
            u8::MAX
        };
        Self {
            name,
            kind: format!("{api_version}/{}", shape.kind),
            origin,
            is_in_first_release,
            a: (absent != 0).then_some(a),
            b: (absent != 1).then_some(b),
        }
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            origin,
            is_in_first_release,
            a,
            b,
            ..
        } = self;
        let (a, b) = (json!(a), json!(b));
        write!(
            f,
            "{name}, from {origin:?}, in A: {is_in_first_release}\n  A: {a}\n  B: {b}"
        )
    }
}
