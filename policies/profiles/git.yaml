# Git, with the user's settings. Its helpers and templates are under /usr.
# A repository's own hooks may be written, but not run.
apiVersion: palisade/v1
name: git
extends: [linux]
files:
  read:
    - /root/.gitconfig
    - /root/.config/git/config
    - /root/.config/git/ignore
    - /root/.config/git/attributes
    - /home/*/.gitconfig
    - /home/*/.config/git/config
    - /home/*/.config/git/ignore
    - /home/*/.config/git/attributes
