apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      # An old pod goes only once a new one has accepted its configuration and synced.
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.selectorLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- with omit (.Values.podAnnotations | default dict) "berth/config" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        # Not a ConfigMap, which revisions would share: an old pod that restarts or is replaced
        # during a bad rollout must still get the configuration that worked.
        berth/config: |
          {{- include "berth.config" . | nindent 10 }}
    spec:
      schedulerName: {{ .Values.placedBy | quote }}
      serviceAccountName: {{ include "berth.fullname" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: berth
          image: {{ include "berth.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/berth/config.yaml
            - --listen=:10260
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if .Values.takeOverDefaultScheduler }}
            - --take-over-default-scheduler
            {{- end }}
            {{- if (.Values.webhook).enabled }}
            - --webhook-listen=:{{ .Values.webhook.port }}
            - --webhook-cert-dir=/etc/webhook
            {{- end }}
          ports:
            - name: metrics
              containerPort: 10260
          {{- if (.Values.webhook).enabled }}
            - name: webhook
              containerPort: {{ .Values.webhook.port }}
          # Go on answering until API servers have heard that this replica is leaving.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          # Patient, because the Lease replaces a stuck leader long before a restart would.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- include "berth.containerSecurityContext" . | nindent 12 }}
          # Shows why Berth refused to start in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: config
              mountPath: /etc/berth
              readOnly: true
            {{- if (.Values.webhook).enabled }}
            - name: certificate
              mountPath: /etc/webhook
              readOnly: true
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef:
                  fieldPath: metadata.annotations['berth/config']
        {{- if (.Values.webhook).enabled }}
        - name: certificate
          secret:
            secretName: {{ include "berth.webhookSecret" . | quote }}
        {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (.Values.affinity).podAntiAffinity }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels:
                    {{- include "berth.selectorLabels" $ | nindent 20 }}
                matchLabelKeys: [pod-template-hash]
            {{- end }}
        {{- end }}
