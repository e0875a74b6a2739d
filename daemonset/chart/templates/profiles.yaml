{{- with .Values.profiles }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpupart.name" $ }}-profiles
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpupart.labels" $ | nindent 4 }}
    gpupart.io/profiles: "true"
data:
  profiles.yaml: |
    version: 1
    profiles: {{- toYaml . | nindent 6 }}
{{- end }}
