cp /opt/compat/postgresql/*.deb .
for deb in *.deb; do
  dpkg-deb --field "$deb"
  printf 'Filename: %s\nSize: %d\nSHA256: %.64s\n\n' "$deb" "$(stat -c %s "$deb")" "$(sha256sum "$deb")"
done >Packages
python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
await curl -fs http://127.0.0.1:8000/Packages
echo 'deb [trusted=yes] http://127.0.0.1:8000 ./' >/etc/apt/sources.list
# apt fetches as the user _apt, and warns if it cannot.
{ apt-get update && apt-get install -y postgresql-client-15 ssl-cert; } 2>&1 | tee log >&2
grep '^W:' log || true
psql --version | cut -d . -f 1
stat -c '%U %G %a' /etc/ssl/private/ssl-cert-snakeoil.key
apt-get purge -y postgresql-client-15 >&2
test ! -e /usr/lib/postgresql
