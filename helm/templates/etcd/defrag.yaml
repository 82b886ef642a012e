{{- $etcd := .Values.etcd }}
{{- if and $etcd.enabled $etcd.defrag.enabled }}
# Compaction frees pages for reuse. Only this shrinks the file, which is what the quota counts.
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "jobcluster.metadata" (list . "etcd-defrag" "-etcd-defrag") | nindent 2 }}
spec:
  schedule: {{ $etcd.defrag.schedule | quote }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels:
            {{- include "jobcluster.selector" (list . "etcd-defrag") | nindent 12 }}
        spec:
          {{- include "jobcluster.pod" (list . $etcd) | nindent 10 }}
          automountServiceAccountToken: false
          restartPolicy: Never
          # Defragmenting blocks a member, and with another one down that would cost the quorum.
          initContainers:
            - name: all-healthy
              command: [etcdctl, endpoint, health, --dial-timeout=30s, --command-timeout=30s]
              {{- include "jobcluster.etcdctl" . | nindent 14 }}
          containers:
            - name: defrag
              command: [etcdctl, defrag, --command-timeout=5m]  # one member after another
              {{- include "jobcluster.etcdctl" . | nindent 14 }}
          volumes:
            {{- include "jobcluster.secretVolume" (list "tls" (include "jobcluster.etcdClientSecret" .) "ca.crt" "tls.crt" "tls.key") | nindent 12 }}
{{- end }}

{{- define "jobcluster.etcdctl" -}}
{{ include "jobcluster.container" (list . .Values.etcd.image) }}
env:
  {{- include "jobcluster.etcdctlEnv" . | nindent 2 }}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
volumeMounts:
  - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
{{- end }}
