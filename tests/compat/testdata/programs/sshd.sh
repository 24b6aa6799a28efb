ssh-keygen -q -t ed25519 -N '' -f key
install -o tester -m 700 -d ~tester/.ssh
install -o tester -m 600 key.pub ~tester/.ssh/authorized_keys
service ssh start >&2
await bash -c ': </dev/tcp/127.0.0.1/22'
ssh -tt -i key -o StrictHostKeyChecking=accept-new -o BatchMode=yes tester@127.0.0.1 'id -un; stat -c "%U %F" "$(tty)"' </dev/null | tr -d '\r'
