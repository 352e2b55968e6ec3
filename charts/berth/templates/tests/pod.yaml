# That this pod runs at all shows that Berth binds. It then checks each replica.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "berth.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "berth.releaseLabels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  schedulerName: {{ ternary .Values.placedBy .Values.schedulerName .Values.dryRun | quote }}
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  nodeSelector:
    kubernetes.io/os: linux
    {{- with get (.Values.nodeSelector | default dict) "kubernetes.io/arch" }}
    kubernetes.io/arch: {{ . | quote }}
    {{- end }}
  {{- with .Values.test.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  containers:
    - name: check
      image: {{ include "berth.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python
        - -c
        - |
          {{- .Files.Get "files/check.py" | trim | nindent 10 }}
      args:
        - {{ include "berth.fullname" . }}.{{ .Release.Namespace }}.svc
        - "10260"
        # With no Lease, every replica decides.
        - {{ ternary "all" "one" .Values.dryRun }}
        - "60"
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 64Mi}
      securityContext:
        {{- include "berth.containerSecurityContext" . | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
