# Read the system, run what is installed, and write only temporary files.
# It grants neither the workspace nor a home directory.
apiVersion: palisade/v1
name: linux
files:
  read:
    - /
    - /etc/**
    - /etc/resolv.conf # Named so that a link into /run is followed.
    - /lib*/**
    - /proc/**
    # Runtimes size their threads and heaps by these.
    - /sys/devices/system/cpu/**
    - /sys/devices/system/node/**
    - /sys/fs/cgroup/**
    - /sys/kernel/mm/**
    - /dev/random
    - /dev/urandom
  write:
    - /tmp/**
    - /var/tmp/**
    - /dev/shm/**
    - /dev/null
    - /dev/zero
    - /dev/full
    - /dev/tty
    - /dev/ptmx
    - /dev/pts/*
    - /root/.ash_history # BusyBox's shell saves every line typed.
  # Credentials. No policy that extends this one can grant them.
  deny:
    - "**/.ssh/**"
    - "**/.aws/**"
    - /etc/shadow*
    - /etc/gshadow*
    - /etc/security/opasswd
    - /etc/krb5.keytab
    - /etc/ssh/ssh_host_*_key
    - /etc/ssl/private/**
    - /etc/letsencrypt/**
    - /etc/wireguard/**
    - /etc/kubernetes/**
    - /run/secrets/kubernetes.io/**
    - /root/.azure/**
    - /root/.config/gcloud/**
    - /root/.config/gh/**
    - /root/.docker/**
    - /root/.git-credentials
    - /root/.gnupg/**
    - /root/.kube/**
    - /root/.pypirc
    - /home/*/.azure/**
    - /home/*/.config/gcloud/**
    - /home/*/.config/gh/**
    - /home/*/.docker/**
    - /home/*/.git-credentials
    - /home/*/.gnupg/**
    - /home/*/.kube/**
    - /home/*/.pypirc
exec:
  allow: [/bin/**, /sbin/**, /usr/**, /opt/**]
