apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rmo-closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
# Whoever reaches a Dask scheduler or worker can run code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rmo-dask
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: rmo}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: rmo}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: rmo-retrain}
    # The operator asks the scheduler which workers to retire.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786}
        - {port: 8787}
---
# The token guards it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rmo-web
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: rmo-web}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000}
