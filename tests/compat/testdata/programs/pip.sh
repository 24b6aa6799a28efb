python3 -m venv env
env/bin/pip install --no-index --disable-pip-version-check /opt/compat/greet-*.whl >&2
env/bin/greet pip
