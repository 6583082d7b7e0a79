# The paper's setting for Office-Home. Neither the paper nor its code sets it apart from Office-31.
base: office31
