# CUDA on NVIDIA devices that the sandbox already has. A memfd that holds
# only data needs no rule.
apiVersion: palisade/v1
name: gpu
extends: [linux]
files:
  read:
    - /dev/nvidia-caps/**
    - /sys/bus/pci/**
    - /sys/devices/pci*/**
    - /sys/devices/system/memory/**
    - /sys/module/nvidia*/**
  write:
    - /dev/nvidia*
    - /proc/*/task/*/comm # The driver names its threads.
    - /root/.nv/** # Compiled kernels.
    - /home/*/.nv/**
