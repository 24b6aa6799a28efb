# Every pod may look names up and reach NATS. All else needs a policy below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default-deny}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {matchLabels: {app.kubernetes.io/component: nats}}}]
      ports: [{port: 4222}]
---
# Teams' own systems publish requests too, from the namespaces that have this label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: nats}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {}}, {namespaceSelector: {matchLabels: {godel.dev/bus-client: "true"}}}]
      ports: [{port: 4222}]
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/component: nats}}}]
      ports: [{port: 6222}]
  egress:
    - to: [{podSelector: {matchLabels: {app.kubernetes.io/component: nats}}}]
      ports: [{port: 6222}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: gateway}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7070}]
---
# The gateway passes bytes to the drivers, and drivers link sandboxes to each other's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: drivers}
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [kata-driver, e2b-driver]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [gateway, kata-driver, e2b-driver]}]
      ports: [{port: 7071}]
---
# These reach what no manifest can know: git servers, the hosts that sandboxes are allowed, buckets, models and webhooks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: outbound}
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [gateway, teams, kata-driver, e2b-driver, snapshot, billing, rlm]}]
  policyTypes: [Egress]
  egress: [{}]
---
# Prometheus scrapes from a namespace that has this label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: metrics}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {godel.dev/monitoring: "true"}}}]
      ports: [{port: 7072}]
