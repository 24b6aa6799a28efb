# Installs a new package, which has settings and a user of its own.
mkdir -p new/{DEBIAN,etc,usr/bin}
printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: Nobody <nobody@example.com>\nDescription: a test\n' "$NAME" >new/DEBIAN/control
echo "/etc/$NAME.conf" >new/DEBIAN/conffiles
echo configured >"new/etc/$NAME.conf"
printf '#!/bin/sh\ncat /etc/%s.conf\n' "$NAME" >"new/usr/bin/$NAME"
printf '#!/bin/sh -e\nid packaged || useradd --system --user-group packaged\ninstall -d -o packaged -g packaged -m 700 /var/cache/%s\n' "$NAME" >new/DEBIAN/postinst
chmod 755 "new/usr/bin/$NAME" new/DEBIAN/postinst
dpkg-deb --root-owner-group --build new new.deb >&2
sudo apt-get install -y ./new.deb >&2
# The settings that a host has changed are missing in the same way, and must come with the next version.
sudo rm "/etc/$NAME.conf"
sudo dpkg --install new.deb >&2

# Upgrades a package of the host's. One of its programs changes, its links stay, and its manuals go.
mkdir -p newer/DEBIAN
dpkg-query --show --showformat 'Package: ${Package}\nVersion: ${Version}+newer\nArchitecture: ${Architecture}\nEssential: yes\n' hostname >newer/DEBIAN/control
printf 'Maintainer: Nobody <nobody@example.com>\nDescription: a test\n' >>newer/DEBIAN/control
dpkg --listfiles hostname | grep 'bin/' | xargs cp --no-dereference --parents --target-directory newer
printf '#!/bin/sh\necho replaced\n' >"newer$(dpkg --listfiles hostname | grep 'bin/hostname$')"
dpkg-deb --root-owner-group --build newer newer.deb >&2
sudo apt-get install -y ./newer.deb >&2
