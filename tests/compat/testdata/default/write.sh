# Changes each system folder, with owners that are not the user's.
for dir in /usr/share /etc /var/lib /opt; do
  sudo mkdir "$dir/$NAME"
  echo "$dir" | sudo tee "$dir/$NAME/file" >/dev/null
  sudo chown daemon:mail "$dir/$NAME/file"
done
sudo install -o daemon -m 4755 /usr/bin/id "/usr/bin/$NAME-id"
sudo sh -c 'echo "$HOME" >~/"$NAME"'
