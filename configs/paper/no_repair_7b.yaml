# paper/care_7b with the anchor and its negatives alone. Estimated, never run: 46 to 84 H100-hours.
extends: care_7b.yaml

run:
  dir: runs/paper/no_repair_7b

method:
  repair: false
