# The package's install script writes the greeting.
npm install --global --offline --no-audit --no-fund --no-update-notifier /opt/compat/greet-*.tgz >&2
greet npm
