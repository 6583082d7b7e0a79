# The default without its slow parts: only the head is fitted, and the guide sees small pictures.
base: default
guide_size: 144
prior_renormalised: 0
depth: head
