apiVersion: batch/v1
kind: CronJob
metadata:
  name: rmo-retrain
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: 21600
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # Bad configuration fails the same way each time.
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
      template:
        metadata:
          labels: {app.kubernetes.io/name: rmo-retrain}
        spec:
          restartPolicy: Never
          serviceAccountName: rmo
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - name: tmp
              emptyDir: {sizeLimit: 50Gi}
          containers:
            - name: retrain
              image: rmo-dask
              args: [rmo, run, jobs/retrain.toml]
              envFrom:
                - configMapRef: {name: rmo}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 8Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
