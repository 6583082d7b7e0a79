base: short
