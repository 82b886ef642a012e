apiVersion: v1
kind: Pod
metadata:
  {{- include "jobcluster.metadata" (list . "test" "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation  # kept until then, for `helm test --logs`
spec:
  {{- include "jobcluster.pod" (list . .Values) | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  activeDeadlineSeconds: 240
  containers:
    - name: test
      {{- include "jobcluster.container" (list . .Values.image) | nindent 6 }}
      command:
        - python
        - -P
        - -c
        - |
          {{- .Files.Get "files/smoke.py" | nindent 10 }}
      env:
        {{- include "jobcluster.env" (include "jobcluster.clientSettings" . | fromYaml) | trim | nindent 8 }}
      resources:
        requests: {cpu: 50m, memory: 96Mi}
        limits: {memory: 256Mi}
      volumeMounts:
        - {name: tokens, mountPath: /etc/jobcluster/tokens, readOnly: true}
        {{- if .Values.tls.enabled }}
        - {name: tls, mountPath: /etc/jobcluster/tls, readOnly: true}
        {{- end }}
  volumes:
    {{- include "jobcluster.secretVolume" (list "tokens" (include "jobcluster.tokenSecret" .) "admin-token" "producer-token") | nindent 4 }}
    {{- if .Values.tls.requireClientCertificate }}
    {{- include "jobcluster.secretVolume" (list "tls" (include "jobcluster.tlsSecret" .) "ca.crt" "tls.crt" "tls.key") | nindent 4 }}
    {{- else if .Values.tls.enabled }}
    {{- include "jobcluster.secretVolume" (list "tls" (include "jobcluster.tlsSecret" .) "ca.crt") | nindent 4 }}
    {{- end }}
