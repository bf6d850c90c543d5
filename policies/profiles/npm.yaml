# npm, its cache, and the programs of a project's packages.
# ~/.npmrc is not granted: it holds the token that malicious packages look for.
apiVersion: palisade/v1
name: npm
extends: [linux]
files:
  write: [/root/.npm/**, /home/*/.npm/**]
exec:
  allow: [/workspace/**/node_modules/**]
