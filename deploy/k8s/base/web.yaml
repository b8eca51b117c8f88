apiVersion: apps/v1
kind: Deployment
metadata:
  name: rmo-web
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rmo-web}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rmo-web}
    spec:
      serviceAccountName: rmo
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        # In memory, so that uploads never reach a node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
      containers:
        - name: web
          image: rmo-dask
          args: [rmo, serve, --host, 0.0.0.0, --port, "8000", --workers, "2",
                 --max-upload, "200", --model, "$(RMO_DATA)/registry"]
          envFrom:
            - configMapRef: {name: rmo}
          env:
            - name: RMO_TOKEN
              valueFrom:
                secretKeyRef: {name: rmo-web, key: token}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
---
apiVersion: v1
kind: Service
metadata:
  name: rmo-web
spec:
  selector: {app.kubernetes.io/name: rmo-web}
  ports:
    - {name: http, port: 80, targetPort: http}
