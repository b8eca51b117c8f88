# The inbox, store, reference set and registry on one shared volume. Only retraining writes to it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rmo
resources:
  - ../base
  - claim.yaml
configMapGenerator:
  - name: rmo
    behavior: merge
    literals:
      - RMO_DATA=/data
patches:
  - target: {kind: CronJob}
    patch: |
      - op: add
        path: /spec/jobTemplate/spec/template/spec/volumes/-
        value: {name: data, persistentVolumeClaim: {claimName: rmo-data}}
      - op: add
        path: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /data}
      - op: add
        path: /spec/jobTemplate/spec/template/spec/securityContext/fsGroup
        value: 10001
      - op: add
        path: /spec/jobTemplate/spec/template/spec/securityContext/fsGroupChangePolicy
        value: OnRootMismatch
  - target: {kind: DaskCluster}
    patch: |
      - op: add
        path: /spec/worker/spec/volumes/-
        value: {name: data, persistentVolumeClaim: {claimName: rmo-data}}
      - op: add
        path: /spec/worker/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /data, readOnly: true}
      - op: add
        path: /spec/worker/spec/securityContext/fsGroup
        value: 10001
      - op: add
        path: /spec/worker/spec/securityContext/fsGroupChangePolicy
        value: OnRootMismatch
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: data, persistentVolumeClaim: {claimName: rmo-data}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: data, mountPath: /data, readOnly: true}
      - op: add
        path: /spec/template/spec/securityContext/fsGroup
        value: 10001
      - op: add
        path: /spec/template/spec/securityContext/fsGroupChangePolicy
        value: OnRootMismatch
