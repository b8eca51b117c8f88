# The inbox, store, reference set and registry in one bucket. Only retraining writes to it.
# The Secrets rmo-s3-write and rmo-s3-read hold AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY,
# and AWS_DEFAULT_REGION or AWS_ENDPOINT_URL where they are needed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rmo
resources:
  - ../base
configMapGenerator:
  - name: rmo
    behavior: merge
    literals:
      - RMO_DATA=s3://YOUR_BUCKET
patches:
  - target: {kind: CronJob}
    patch: |
      - op: add
        path: /spec/jobTemplate/spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: rmo-s3-write}}
  - target: {kind: DaskCluster}
    patch: |
      - op: add
        path: /spec/worker/spec/containers/0/envFrom
        value: [{secretRef: {name: rmo-s3-read}}]
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/envFrom/-
        value: {secretRef: {name: rmo-s3-read}}
