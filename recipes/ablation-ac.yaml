# The paper's ablation, step 4: L_ac, on the anchors' latest features. Step 5, the bank, is `short`.
base: short
bank_momentum: 1
