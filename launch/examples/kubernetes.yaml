# Two CPU servers behind one Service, from the image of the Dockerfile here. It has never run on a cluster:
# docs/install.md says what has been checked.
#
#   kubectl create secret generic baton --from-literal=api-key="$(openssl rand -hex 32)"
#   kubectl apply -f launch/examples/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: baton}
  template:
    metadata:
      labels: {app: baton}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # 5 s of preStop, 110 s of draining, and 5 s to end.
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: baton
          image: baton:0.1.0  # where you have pushed it
          args:
            - serve
            - HuggingFaceTB/SmolLM2-360M-Instruct
            - --host=0.0.0.0
            - --port=8000
            - --max-concurrency=512
            - --max-waiting-time=30
            - --timeout-graceful-shutdown=110
          env:
            - name: BATON_API_KEY
              valueFrom:
                secretKeyRef: {name: baton, key: api-key}
            - name: HF_TOKEN  # for a gated model
              valueFrom:
                secretKeyRef: {name: baton, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # The server takes its threads and its KV pool from these limits. Give it whole cores.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          # /health needs no key, and answers once the model has loaded. This allows 30 minutes for that.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          # Slow to act: the server replaces its own workers, and ends when it cannot.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 15
          # A draining server refuses new requests, so the Service must have dropped the pod first.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
      volumes:
        - {name: models, emptyDir: {}}  # a persistent volume would spare each new pod the download
---
apiVersion: v1
kind: Service
metadata:
  name: baton
spec:
  selector: {app: baton}
  ports:
    - {name: http, port: 8000, targetPort: http}
