{{/* Short enough for a CronJob. */}}
{{- define "trueup.name" -}}
{{- contains "trueup" .Release.Name | ternary .Release.Name (print .Release.Name "-trueup") | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "trueup.account" -}}
{{- .Values.serviceAccount.name | default (include "trueup.name" .) -}}
{{- end -}}

{{- define "trueup.labels" -}}
app.kubernetes.io/name: trueup
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "trueup.selector" -}}
app.kubernetes.io/name: trueup
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end -}}

{{- define "trueup.metadata" -}}
name: {{ include "trueup.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "trueup.labels" . | nindent 2 }}
{{- end -}}
