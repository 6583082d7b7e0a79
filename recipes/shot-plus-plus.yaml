# SHOT++, with cross-entropy on the images that CAS picks: an epoch of SHOT with a rotation task, and one of MixMatch.
base: shot
objective: shot-plus-plus
epochs: 2
