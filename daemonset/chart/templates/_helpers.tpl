{{- define "gpupart.name" -}}
{{- contains "gpupart" .Release.Name | ternary .Release.Name (printf "%s-gpupart" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "gpupart.agent" -}}
{{ include "gpupart.name" . }}-agent
{{- end -}}

{{- define "gpupart.selector" -}}
app.kubernetes.io/name: gpupart
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: agent
{{- end -}}

{{- define "gpupart.labels" -}}
{{ include "gpupart.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* Settings as the value of a variable, in which kubelet would expand $(NAME) and $$. */}}
{{- define "gpupart.settings" -}}
{{- if . }}{{ toYaml . | replace "$" "$$" | quote }}{{ else }}""{{ end -}}
{{- end -}}

{{/* A role for the agent, and its binding. Takes root, rules and suffix; with a namespace it is not cluster-wide. */}}
{{- define "gpupart.role" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- $name := printf "%s%s" (include "gpupart.agent" .root) .suffix }}
{{- range $each := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $each }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "gpupart.labels" $.root | nindent 4 }}
{{- if eq $each $kind }}
rules: {{- $.rules | trim | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "gpupart.agent" $.root }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end -}}
