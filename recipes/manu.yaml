# Prune the MLP units that are most active on the forget set, relative to the retain set. Nothing is trained.
#   accelerate launch run.py recipe=manu.yaml
method: manu
options:
  fraction: 0.1
