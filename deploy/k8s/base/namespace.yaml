apiVersion: v1
kind: Namespace
metadata:
  name: rmo
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# No pod talks to the Kubernetes API, so this account has no role and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rmo
automountServiceAccountToken: false
