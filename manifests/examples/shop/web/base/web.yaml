apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: ${{ params.replicas }}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: web
        image: docker.io/library/nginx
        env:
        - name: PUBLIC_URL
          value: https://${{ params.domain }}/
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Secret
metadata:
  name: web-tls
type: kubernetes.io/tls
stringData:
  tls.crt: ${{ params.tls.cert }}
  tls.key: ${{ params.tls.key }}
  ca.crt: ${{ params.tls.ca }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  annotations:
    relsync.dev/when: params.ingress
spec:
  tls:
  - secretName: web-tls
    hosts: ["${{ params.domain }}"]
  rules:
  - host: ${{ params.domain }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: web, port: {number: 80}}
