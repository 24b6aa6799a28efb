id -un
sudo id -un
sudo -u www-data id -un
sudo su -s /bin/sh backup -c 'id -un'
touch file
chown root file 2>/dev/null || echo 'only root gives files away'
sudo chown daemon:mail file
sudo chmod 640 file
stat -c '%U %G' file
cat file 2>/dev/null || echo 'modes hold'
sudo install -o games -m 4755 /usr/bin/id set-id
./set-id -un
