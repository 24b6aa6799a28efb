# Applies config/teams.yaml through a gateway of its own, on its loopback, and so needs no token from outside.
apiVersion: batch/v1
kind: Job
metadata:
  name: teams
  labels: {app.kubernetes.io/name: godeld}
spec:
  # It is gone by the next `kubectl apply`, which so runs it again.
  ttlSecondsAfterFinished: 10
  backoffLimit: 20
  template:
    metadata:
      labels: {app.kubernetes.io/component: teams}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      containers:
        - name: godeld
          command:
            - sh
            - -ec
            - |
              godeld gateway &
              until [ -e "$GODEL_HOME/run/stack.json" ]; do kill -0 $!; sleep 1; done
              godel apply -f /etc/godel/teams/teams.yaml
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: GODEL_BLOB_DIR, value: /mnt/blobs}
            - {name: GODEL_KEYRING, value: /mnt/keyring/keyring}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: blobs, mountPath: /mnt/blobs}
            - {name: keyring, mountPath: /mnt/keyring}
            - {name: teams, mountPath: /etc/godel/teams}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: login, secret: {secretName: nats-logins, items: [{key: gateway, path: login}]}}
        - {name: blobs, persistentVolumeClaim: {claimName: blobs}}
        - {name: keyring, persistentVolumeClaim: {claimName: keyring}}
        - {name: teams, configMap: {name: teams}}
