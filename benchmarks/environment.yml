# BoomSpikeSlab, a peer of the selection rows. `make bench` installs it if micromamba is there.
channels:
  - conda-forge
dependencies:
  - r-boomspikeslab=1.2.6
