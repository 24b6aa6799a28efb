bwrap --unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp --bind "$PWD" /mnt --chdir /mnt --hostname inner \
  sh -c 'hostname; echo /proc/[0-9]*; touch ~/file 2>/dev/null || echo read-only; echo written >file'
cat file
