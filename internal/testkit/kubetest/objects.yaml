# As Kata's own chart makes it for Firecracker, but for the CPU: with its 250m, two cores hold eight pods.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata}
handler: kata
overhead:
  podFixed: {cpu: 10m, memory: 130Mi}
scheduling:
  nodeSelector: {katacontainers.io/kata-runtime: "true"}
