# The go command, its caches, and the programs that `go run` and `go test` build.
apiVersion: palisade/v1
name: go
extends: [linux]
files:
  read: [/root/.config/go/env, /home/*/.config/go/env]
  write:
    - /root/.cache/go-build/**
    - /root/.config/go/telemetry/**
    - /root/go/pkg/**
    - /home/*/.cache/go-build/**
    - /home/*/.config/go/telemetry/**
    - /home/*/go/pkg/**
    # The directories above those, which a new home lacks.
    - /root/.cache
    - /root/.config
    - /root/.config/go
    - /root/go
    - /home/*/.cache
    - /home/*/.config
    - /home/*/.config/go
    - /home/*/go
exec:
  allow: [/tmp/go-build*/**, /root/.cache/go-build/**, /home/*/.cache/go-build/**]
