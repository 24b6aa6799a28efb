# The proxy that the variables name is on the sandbox's loopback. Only the sandbox's name server is asked.
image=$(podman pull --quiet oci:/opt/compat/busybox)
podman run --rm --http-proxy=false --dns 10.0.2.3 "$image" sh -c \
  "wget -qO- http://host.godel.internal:$ALLOWED/; wget -qO- http://host.godel.internal:$OTHER/ || echo refused"
