# Python, pip's settings and cache, and virtual environments in the workspace.
apiVersion: palisade/v1
name: python
extends: [linux]
files:
  read:
    - /root/.config/pip/pip.conf
    - /root/.pip/pip.conf
    - /root/.local/lib/python*/**
    - /home/*/.config/pip/pip.conf
    - /home/*/.pip/pip.conf
    - /home/*/.local/lib/python*/**
    # The home itself, which pip opens to learn its owner.
    - /root
    - /home/*
  write: [/root/.cache, /root/.cache/pip/**, /home/*/.cache, /home/*/.cache/pip/**]
exec:
  allow: [/workspace/**/*venv/bin/*]
