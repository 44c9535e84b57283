"""How well `kn.estimate` predicts published runs."""
