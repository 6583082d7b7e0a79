"""Questions for labellers, their answers, and the ledger of labels."""
