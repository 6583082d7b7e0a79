"""How accurate a model is: metrics, the audit, suspect labels and figures."""
