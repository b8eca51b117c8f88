# Everything but storage. Apply ../volume or ../s3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rmo
resources:
  - namespace.yaml
  - retrain.yaml
  - dask.yaml
  - web.yaml
  - network.yaml
images:
  - name: rmo-dask
    newName: registry.example.org/rmo-dask
    newTag: 0.1.0
configMapGenerator:
  # Read by jobs/retrain.toml. Each overlay adds RMO_DATA.
  - name: rmo
    literals:
      - RMO_SCHEDULER=tcp://rmo-scheduler:8786
      - RMO_METHOD=weighted
      - RMO_TOLERANCE=0
      - RMO_SETTLE=60
