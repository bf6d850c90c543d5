apiVersion: palisade/v1
name: jail
extends: [linux] # read the system, run what is installed, write /tmp
files:
  write: [/workspace/**]
