{{- if eq .Values.mode "cronjob" }}
{{- $args := compact (list "run" (ternary "--dry-run" "" .Values.dryRun)) }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "trueup.metadata" . | nindent 2 }}
spec:
  schedule: {{ quote .Values.cronjob.schedule }}
  suspend: {{ .Values.cronjob.suspend }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # A refusal exits 1, and repeating it at once changes nothing.
      backoffLimit: 0
      activeDeadlineSeconds: {{ int .Values.cronjob.deadlineSeconds }}
      template:
        metadata: {{- include "trueup.podMetadata" (dict "root" . "component" "pass") | nindent 10 }}
        spec:
          restartPolicy: Never
          {{- include "trueup.podSpec" (dict "root" . "args" $args) | nindent 10 }}
{{- end }}
