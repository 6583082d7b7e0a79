"""CAS around your own torch model, which needs three methods for modAL's DeepActiveLearner."""

import torch
from modAL.models import DeepActiveLearner
from sklearn.datasets import load_digits
from torch import nn

from lftl.modal import ContrastiveSampling


class Classifier:
    def initialize(self) -> None:
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        self.optimiser = torch.optim.Adam(self.network.parameters(), lr=0.01)

    def partial_fit(self, X: torch.Tensor, y: torch.Tensor) -> None:
        for _ in range(60):
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(self.network(X), y).backward()
            self.optimiser.step()

    @torch.no_grad()
    def predict_proba(self, X: torch.Tensor) -> torch.Tensor:
        return self.network(X).softmax(dim=1)


torch.manual_seed(0)
digits = load_digits()
X, y = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
learner = DeepActiveLearner(Classifier(), query_strategy=ContrastiveSampling())
labelled = torch.zeros(len(X), dtype=torch.bool)

for _ in range(6):
    pool = torch.where(~labelled)[0]
    indices, _ = learner.query(X[pool], n_instances=15)
    labelled[pool[indices]] = True
    learner.teach(X[labelled], y[labelled])
    correct = learner.predict_proba(X[~labelled]).argmax(dim=1) == y[~labelled]
    print(f"{labelled.sum()} labels: {correct.float().mean():.1%}")
