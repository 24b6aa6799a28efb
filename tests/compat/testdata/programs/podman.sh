# On an overlay this driver needs FUSE.
export STORAGE_DRIVER=overlay
image=$(podman pull --quiet oci:/opt/compat/busybox)
podman run --detach --name web --publish 127.0.0.1:8080:8080 --user web "$image" httpd -f -p 8080 -h /srv >&2
await curl -fs http://127.0.0.1:8080/
curl -fsS http://127.0.0.1:8080/
podman exec --user root web sh -c 'stat -c %U /proc/1 /srv/index.html; touch /file; chown web /file; stat -c %U /file; ip route | grep -c ^default'
podman exec --user root web sh -c 'fallocate -l 1000000 /file; stat -c %s /file'
podman rm --force --time 0 web >&2
