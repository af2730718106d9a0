# Rewrite two neurons of the vision encoder per concept, calibrated on training images. It exports as ordinary weights.
#   accelerate launch run.py recipe=encoder-edit.yaml
method: encoder-edit
options:
  budget: 2  # The points of IRA, CRA or IRA_g that the edit may cost on validation images.
