# Prints what write.sh and install.sh have changed. sudo comes last, so that all else must show without it.
for dir in /usr/share /etc /var/lib /opt; do
  echo "$(cat "$dir/$NAME/file") $(stat -c '%U %G' "$dir/$NAME" "$dir/$NAME/file" | xargs)"
done
"$NAME-id" -un
"$NAME"
stat -c '%U %G %a' "/var/cache/$NAME"
hostname
stat -c '%U %a' "$(command -v hostname)"
dpkg-query --show --showformat '${Status} ${Version}\n' hostname | sed 's/ [^ ]*+/ /'
test ! -e /usr/share/doc/hostname/copyright
sudo cat "/root/$NAME"
sudo dpkg --verify "$NAME"
sudo apt-get purge -y "$NAME" >&2
test ! -e "/etc/$NAME.conf"
