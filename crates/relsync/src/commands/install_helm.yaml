# What `relsync install --with-helm` adds to the operator's Pod. Kubernetes would mount the token in
# every container, so that is turned off and the operator gets a volume with the same files.
operatorFlag: --helm-socket=/run/helm/socket
operatorMounts:
- name: token
  mountPath: /var/run/secrets/kubernetes.io/serviceaccount
  readOnly: true
- name: helm-socket
  mountPath: /run/helm
sidecar:
  name: helm
  args:
  - helm-sidecar
  - --socket=/run/helm/socket
  env:
  # The operator's container has the same image, and must not find Helm.
  - name: PATH
    value: /opt/helm
  volumeMounts:
  - name: helm-socket
    mountPath: /run/helm
  - name: helm-tmp
    mountPath: /tmp
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      memory: 512Mi
  terminationMessagePolicy: FallbackToLogsOnError
volumes:
- name: token
  projected:
    sources:
    - serviceAccountToken:
        path: token
        expirationSeconds: 3607
    - configMap:
        name: kube-root-ca.crt
        items:
        - key: ca.crt
          path: ca.crt
    - downwardAPI:
        items:
        - path: namespace
          fieldRef:
            apiVersion: v1
            fieldPath: metadata.namespace
- name: helm-socket
  emptyDir: {}
- name: helm-tmp
  emptyDir: {}
