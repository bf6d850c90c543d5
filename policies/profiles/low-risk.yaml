# Code that you trust, kept to its workspace. Any boundary serves it.
apiVersion: palisade/v1
name: low-risk
extends: [linux]
risk: low
files:
  write: [/workspace/**]
syscalls:
  deny: [mount, settime]
