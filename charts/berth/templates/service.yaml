apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  # Each replica has metrics of its own, so a balanced address would mix them up.
  clusterIP: None
  # A replica with a stale watch is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 10260
      targetPort: metrics
