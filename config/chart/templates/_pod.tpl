{{/* Takes `root` and `component`. */}}
{{- define "trueup.podMetadata" -}}
{{- $values := .root.Values -}}
labels:
  {{- include "trueup.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .component }}
  {{- with $values.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
annotations:
  checksum/config: {{ toYaml $values.config | sha256sum | quote }}
  {{- with $values.podAnnotations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{/* Takes `root`, `args` and, for the controller, `serve`. */}}
{{- define "trueup.podSpec" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $image := $values.image -}}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default $root.Chart.AppVersion)) (print "@" $image.digest) -}}
{{- $keys := dict "token" "TRUEUP_TOKEN" "app-id" "TRUEUP_FORGE_APP_ID" "private-key.pem" "TRUEUP_APP_KEY" -}}
{{- if .serve }}{{ $_ := set $keys "webhook-secret" "TRUEUP_WEBHOOK_SECRET" }}{{ end -}}
serviceAccountName: {{ include "trueup.account" $root | quote }}
automountServiceAccountToken: true
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
containers:
  - name: trueup
    image: {{ print $image.repository $version | quote }}
    imagePullPolicy: {{ $image.pullPolicy }}
    args: {{ toJson .args }}
    securityContext: {{ toJson $values.securityContext }}
    resources: {{ toJson $values.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    env:
      - {name: XDG_CACHE_HOME, value: /var/cache/trueup}
      {{- if $values.config }}
      - {name: TRUEUP_CONFIG, value: /etc/trueup/config.yaml}
      {{- end }}
      {{- if $values.secretName }}
      {{- range $key, $variable := $keys }}
      - name: {{ $variable }}
        valueFrom:
          secretKeyRef: {name: {{ quote $values.secretName }}, key: {{ $key }}, optional: true}
      {{- end }}
      {{- end }}
      {{- if .serve }}
      - name: POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
      {{- end }}
      {{- with $values.env }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- if .serve }}
    ports:
      - {name: http, containerPort: 8080}
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      timeoutSeconds: 5
    {{- end }}
    volumeMounts:
      - {name: cache, mountPath: /var/cache/trueup}
      - {name: tmp, mountPath: /tmp}
      {{- if $values.config }}
      - {name: config, mountPath: /etc/trueup, readOnly: true}
      {{- end }}
      {{- if $values.secretName }}
      - {name: secret, mountPath: /var/run/secrets/trueup, readOnly: true}
      {{- end }}
      {{- with $values.volumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
volumes:
  - name: cache
    {{- if $values.cache.claimName }}
    persistentVolumeClaim: {claimName: {{ quote $values.cache.claimName }}}
    {{- else }}
    emptyDir: {sizeLimit: {{ quote $values.cache.sizeLimit }}}
    {{- end }}
  - name: tmp
    emptyDir: {}
  {{- if $values.config }}
  - name: config
    configMap: {name: {{ include "trueup.name" $root | quote }}}
  {{- end }}
  {{- if $values.secretName }}
  - name: secret
    secret: {secretName: {{ quote $values.secretName }}}
  {{- end }}
  {{- with $values.volumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}
