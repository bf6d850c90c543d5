# Headless Chromium. Give it a --user-data-dir in /tmp or the workspace: the
# user's own browser profile, with its cookies, is not granted.
apiVersion: palisade/v1
name: browser
extends: [linux]
files:
  read:
    - /sys/bus/pci/**
    - /sys/devices/pci*/**
  write:
    - /proc/*/oom_score_adj
    - /proc/*/task/*/comm
    - /var/cache/fontconfig/**
    - /root/.cache/fontconfig/**
    - /home/*/.cache/fontconfig/**
    - /root/.cache
    - /home/*/.cache
