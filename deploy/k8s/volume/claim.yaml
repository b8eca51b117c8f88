# The file system must support hard links, as NFS and CephFS do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rmo-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
